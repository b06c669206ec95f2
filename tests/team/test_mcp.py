import json
from concurrent.futures import ThreadPoolExecutor

from tests.support import Call, Provider, Raw, Say, in_order, wait_for

SENT = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "sent"}]}}


def test_a_call_approved_on_one_proxy_joins_and_passes_on_the_other(start_pair, provider):
    provider.script = in_order(Say(calls=[Call("send_email", {"to": "a"})]))
    params = {"name": "send_email", "arguments": {"to": "a"}}
    with Provider(lambda asked: Raw([json.dumps(SENT).encode()])) as mail, ThreadPoolExecutor() as pool:
        a, b = start_pair(f'[mcp.mail]\nurl = "{mail.url}"\n[tools]\ndefault = "ask"\n')
        asked = pool.submit(a.agent().ask, "Write to a")
        a.api.decide(wait_for(a.api.approvals)[0]["id"], "approve")
        session = asked.result(30).session
        reply = b.http.post(
            "/mcp/mail", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        )
    assert (reply.json(), reply.headers["x-steptape-session"]) == (SENT, session)
    assert len(a.wait_for_rows("SELECT 1 FROM tool_calls WHERE latency_exact AND server = 'mail'")) == 1
