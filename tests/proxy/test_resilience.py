"""A real process under load, killed, starved of disk, or read from slowly."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support import APIS, EVENT_STREAM, Call, Raw, Say, Tokens, in_order, wait_for, weather


def test_kill_9_under_load_loses_no_answered_step(start_proxy, provider):
    proxy = start_proxy(
        {"budgets": [{"per": "all", "max_steps": 100_000}], "loops": {"max_repeats": 99}}, process=True
    )
    provider.script = in_order(Say(calls=[Call("get_weather", {"city": "Oslo"})], usage=Tokens(10, 1)))
    agents = [
        proxy.agent(api, stream=stream, tools=[weather.get_weather])
        for api in APIS
        for stream in (False, True)
    ]

    def run(agent):
        with contextlib.suppress(httpx.TransportError):
            agent.run("Weather?", max_steps=500)

    with ThreadPoolExecutor(len(agents)) as pool:
        pool.map(run, agents)
        wait_for(lambda: len(provider.requests) > 150)
        proxy.kill()
    answered = {answer.step for agent in agents for answer in agent.answers}
    proxy.restart()
    stored = proxy.sql("SELECT id, input_tokens + output_tokens AS tokens FROM steps")
    ids = [row["id"] for row in stored]
    assert len(answered) > 100 and answered <= set(ids) and len(ids) == len(set(ids))
    spent = proxy.api.budgets()[0]["spent"]
    assert (spent["steps"], spent["tokens"]) == (len(ids), sum(row["tokens"] for row in stored))


@pytest.mark.skipif(
    not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to limit another process's files"
)
def test_with_a_full_disk_traffic_goes_on_and_health_says_so(start_proxy):
    proxy = start_proxy("max_steps = 5", process=True)
    agent = proxy.agent()
    agent.ask("Before")
    assert len(proxy.sql("SELECT * FROM steps")) == 1
    server, unlimited = psutil.Process(proxy.process.pid), psutil.RLIM_INFINITY
    server.rlimit(psutil.RLIMIT_FSIZE, (0, unlimited))
    assert [agent.ask(f"During {number}").status for number in range(3)] == [200] * 3
    health = proxy.http.get("/healthz")
    assert (health.status_code, health.json()["dropped"]) == (503, 3) and "journal" in health.json()[
        "problem"
    ]
    server.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    assert [agent.ask("After").status for _ in range(2)] == [200, 402]
    wait_for(lambda: proxy.http.get("/healthz").is_success)
    assert [
        row["query"] for row in proxy.sql("SELECT query FROM steps WHERE status = 'ok' ORDER BY step_index")
    ] == ["Before", "After"]


def test_a_slow_reader_slows_only_its_own_stream(start_proxy, provider):
    proxy = start_proxy(process=True)
    comment = b": " + b"x" * 2**20 + b"\n\n"
    provider.queue(Raw([comment] * 48, headers=EVENT_STREAM))
    slow = proxy.agent(stream=True)
    slow.add_query("Much")
    unread = proxy.http.send(slow.request(), stream=True)
    assert [proxy.agent(stream=True).ask(f"Quick {number}").text for number in range(10)] == ["Hello."] * 10
    assert len(provider.requests[0].sent) < 48 * len(comment)  # the proxy has not buffered it all
    assert unread.read() == comment * 48


def test_a_query_while_serving_and_two_reads_at_once(start_proxy):
    proxy, together = start_proxy(process=True), threading.Barrier(2)
    proxy.agent().ask("Hi")

    def read(_):
        together.wait(30)
        return proxy.sql("SELECT query FROM sessions")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read, range(2))) == [[{"query": "Hi"}]] * 2
    assert "Hi" in proxy.cli("sql", "SELECT query FROM sessions").stdout


def test_json_depth_has_a_limit(proxy, provider):
    def post(depth):
        body = b'{"model":"gpt-4o","messages":[{"role":"user","content":"Hi"}],"x":%b%b}' % (
            b"[" * depth,
            b"]" * depth,
        )
        return proxy.http.post("/openai/v1/chat/completions", content=body)

    assert post(900).status_code == 200
    refused = post(100_000)
    assert (refused.status_code, len(provider.requests)) == (400, 1) and "900 levels" in refused.text
    assert proxy.sql("SELECT kind, status FROM steps ORDER BY started_at") == [
        {"kind": "model", "status": "ok"},
        {"kind": "other", "status": "error"},
    ]


@pytest.mark.parametrize(("rules", "status"), [({}, 200), ({"default": "deny"}, 502)])
def test_a_reply_over_the_limit_is_relayed_unless_it_needs_judging(start_proxy, provider, rules, status):
    proxy = start_proxy({"limits": {"max_body_mb": 0.1}, "tools": rules})
    event = b"data: " + os.urandom(2**17).hex().encode()
    provider.queue(Raw([event], headers=EVENT_STREAM))
    agent = proxy.agent(stream=True)
    agent.add_query("Much")
    reply = proxy.http.send(agent.request())
    assert reply.status_code == status
    assert reply.content == event if status == 200 else "max_body_mb" in reply.text
