"""Calls that wait for a person."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from steptape.proxy.relay import transfer
from tests.support import APIS, SDKS, Call, Say, in_order, run_sdk, wait_for

EMAIL = Call("send_email", {"to": "ana@example.org"})


def ask(**settings):
    return {"tools": {"rules": [{"match": "send_*", "action": "ask"}], **settings}}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent, provider):
    def send_email(to: str) -> str:
        """Send an e-mail."""
        sent.append(to)
        return "sent"

    provider.script = in_order(Say("Sending.", [EMAIL]), Say("Done."))
    return [send_email]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def pending(proxy, count=1):
    return wait_for(lambda: found if len(found := proxy.http.get("/api/approvals").json()) == count else None)


def decide(proxy, approval, decision="approve", **more):
    return proxy.http.post(f"/api/approvals/{approval['id']}", json={"decision": decision, **more})


def time_out(proxy, agent):
    request = agent.request()
    request.extensions["timeout"] = {"read": 1}
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.send(request)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("sdk", SDKS)
def test_an_approved_tool_runs_once_after_keep_alives(
    start_proxy, provider, tools, sent, pool, monkeypatch, sdk, stream
):
    monkeypatch.setattr(transfer, "KEEP_ALIVE_S", 0)
    proxy = start_proxy(ask())
    running = pool.submit(run_sdk, sdk, proxy.url, "Mail Ana.", tools, stream)
    [approval] = pending(proxy)
    assert json.loads(approval["tool_args"]) == EMAIL.values and sent == []
    assert (
        proxy.sql("SELECT status FROM sessions")
        == proxy.sql("SELECT status FROM tool_calls")
        == [{"status": "held"}]
    )
    assert decide(proxy, approval, reason="Expected.").is_success
    assert (running.result(), sent, len(provider.requests)) == ("Done.", ["ana@example.org"], 2)
    assert proxy.sql("SELECT status, steps FROM sessions") == [{"status": "done", "steps": 2}]
    assert proxy.sql("SELECT status, decided_by, reason FROM approvals") == [
        {"status": "approved", "decided_by": "local", "reason": "Expected."}
    ]
    assert decide(proxy, approval, "deny").status_code == 409


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_denial_carries_its_reason(start_proxy, tools, sent, pool, api, stream):
    proxy = start_proxy(ask())
    running = pool.submit(proxy.agent(api, tools=tools, stream=stream).run, "Mail Ana.")
    decide(proxy, pending(proxy)[0], "deny", reason="Wrong person.")
    assert "Wrong person." in running.result().error and sent == []
    assert proxy.sql("SELECT status FROM tool_calls") == [{"status": "denied"}]
    assert (
        proxy.services.store.exchange(running.result().step).app_response.body
        == running.result().response.content
    )


def test_a_persons_denial_can_go_to_the_model(start_proxy, provider, tools, sent, pool, monkeypatch):
    monkeypatch.setattr(transfer, "KEEP_ALIVE_S", 0)
    proxy = start_proxy(ask(on_deny="tell_model"))
    running = pool.submit(run_sdk, "chat", proxy.url, "Mail Ana.", tools, True)
    decide(proxy, pending(proxy)[0], "deny", reason="Wrong person.")
    assert (running.result(), sent) == ("Done.", []) and "Wrong person." in provider.requests[1].results[0]


def test_every_call_of_a_reply_needs_its_own_approval(start_proxy, provider, tools, sent, pool):
    proxy = start_proxy(ask())
    provider.queue(Say(calls=[EMAIL, EMAIL]))
    running = pool.submit(proxy.agent(tools=tools).run, "Mail Ana twice.")
    decide(proxy, pending(proxy, 2)[0])
    decide(proxy, pending(proxy)[0], "deny")
    assert (running.result().refusal, sent) == ("tool", [])


def test_an_approval_does_not_cover_the_same_call_again(start_proxy, provider, tools, sent, pool):
    proxy = start_proxy(ask())
    provider.script = in_order(Say(calls=[EMAIL]))
    running = pool.submit(proxy.agent(tools=tools).run, "Mail Ana.")
    decide(proxy, pending(proxy)[0])
    decide(proxy, pending(proxy)[0], "deny")
    assert (running.result().refusal, len(sent)) == ("tool", 1)


def test_silence_denies_and_a_late_approval_covers_that_call_once(start_proxy, provider, tools):
    proxy = start_proxy(ask(approval_timeout_s=0.2))
    agent = proxy.agent(tools=tools, headers={"x-steptape-session": "slow"})
    assert "nobody approved it" in agent.ask("Mail Ana.").error
    [expired] = proxy.sql("SELECT id, status FROM approvals")
    assert expired["status"] == "expired" and decide(proxy, expired).is_success
    proxy.restart()
    provider.queue(Say(calls=[Call("send_email", {"to": "bo@example.org"})]))
    assert agent.send().refusal == "tool"
    assert (
        proxy.agent(tools=tools, headers={"x-steptape-session": "another"}).ask("Mail Ana.").refusal == "tool"
    )
    assert agent.send().calls[0].name == "send_email"
    proxy.restart()
    agent.history.pop()
    assert agent.send().refusal == "tool"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_retry_joins_the_pending_approval(start_proxy, provider, tools, pool, api, stream):
    proxy = start_proxy(ask())
    agent = proxy.agent(api, tools=tools, stream=stream)
    agent.add_query("Mail Ana.")
    time_out(proxy, agent)
    [approval] = pending(proxy)
    retry = pool.submit(agent.send)
    decide(proxy, approval)
    assert retry.result().response.content == provider.requests[0].sent and len(provider.requests) == 1
    agent.use_tools(retry.result().calls)
    assert agent.send().session == approval["session_id"]
    assert proxy.sql("SELECT status FROM tool_calls") == [{"status": "ok"}]


def test_a_twin_does_not_join_while_the_first_is_still_there(start_proxy, provider, tools, sent, pool):
    proxy = start_proxy(ask())
    twins = [pool.submit(proxy.agent(tools=tools).run, "Mail Ana.") for _ in range(2)]
    for approval, decision in zip(pending(proxy, 2), ("approve", "deny"), strict=True):
        decide(proxy, approval, decision)
    assert sorted(twin.result().status for twin in twins) == [200, 400] and len(sent) == 1


def test_a_restart_approves_nothing(start_proxy, tools, sent, pool):
    proxy = start_proxy(ask())
    agent = proxy.agent(tools=tools, headers={"x-steptape-session": "run"})
    agent.add_query("Mail Ana.")
    time_out(proxy, agent)
    pending(proxy)
    proxy.restart(ask(approval_timeout_s=0.2))
    assert (agent.send().refusal, sent) == ("tool", [])
