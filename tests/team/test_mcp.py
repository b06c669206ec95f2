import json
from concurrent.futures import ThreadPoolExecutor

from tests.mcp_proxy.clients import connected, wrapped
from tests.support import Call, Provider, Raw, Say, in_order, wait_for
from tests.team.traffic import locked_facts, without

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


def test_a_stopped_session_reaches_no_stdio_tool_without_the_store(
    start_proxy, team, postgres, valkey, tmp_path
):
    proxy, log = start_proxy(team), tmp_path / "log"
    variables = {"STEPTAPE_URL": proxy.url, "STEPTAPE_SESSION": "mailer"}
    with connected(wrapped(log, "--data", proxy.data, env=variables)) as client:
        assert client.text("send_email", to="before") == "sent"
        proxy.api.stop_session("mailer")
        with locked_facts(proxy), valkey.hung():  # The longest that the proxy takes to answer.
            assert "An operator" in client.text("send_email", to="hanging")
        proxy.stop()
        valkey.flush()
        with without(postgres):
            proxy.restart()
            assert "which sessions are stopped" in client.text("send_email", to="unloaded")
    assert log.read_text(encoding="utf-8").splitlines() == ["started", "send_email before"]
