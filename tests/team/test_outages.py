"""Traffic while PostgreSQL or Valkey is away."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import Agent, Raw, Say, wait_for, weather
from tests.team.traffic import ASK, cap, hop, is_healthy, wait_for_steps

PER_USER = '[[budgets]]\nper = "user"\nmax_steps = 50\n'
METERED = {"x-steptape-user": "user-1"}


def statuses(proxies, count):
    return [proxies[n % len(proxies)].agent().ask(f"Question {n}").status for n in range(count)]


def test_without_postgresql_traffic_goes_on_and_records_arrive_later(start_pair, postgres, provider):
    a, b = start_pair(cap(4))
    provider.script = weather.SCRIPT
    assert statuses([a], 1) == [200]
    postgres.stop()
    try:
        answers = hop(a.agent(tools=[weather.get_weather]), [a.url, b.url, a.url])
        assert answers[-1].text == weather.ANSWER
        assert statuses([b], 1) == [402]
        wait_for(lambda: not is_healthy(a))
    finally:
        postgres.start()
    wait_for(lambda: is_healthy(a, b))
    rows = [tuple(row.values()) for row in wait_for_steps(b, 5)]
    assert rows[1:4] == [(answers[0].session, index, "ok") for index in range(3)]
    assert len(rows) == 5


def test_a_hung_postgresql_is_waited_for_only_once(start_proxy, team, postgres):
    proxy = start_proxy(team)
    server = psutil.Process(postgres._process.pid)
    processes = [server, *server.children()]
    for process in processes:
        process.suspend()
    try:
        answers = [Agent(f"{proxy.url}/s/new-{number}").ask("Hi.") for number in range(5)]
        assert proxy.services.faults.counts == {"reading the store": 1}
    finally:
        for process in processes:
            process.resume()
    assert [row["session_id"] for row in wait_for_steps(proxy, 5)] == [each.session for each in answers]


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_without_valkey_only_guarded_requests_are_refused(start_proxy, team, valkey, provider, outage):
    budgeted, asking = start_proxy(PER_USER + "\n" + team), start_proxy(ASK + team)
    provider.script = weather.SCRIPT
    with valkey.hung() if outage == "hung" else valkey.stopped(keep_data=True):
        refused = [budgeted.agent(headers=METERED).ask("Metered."), asking.agent().ask("May ask.")]
        assert [(answer.status, "Valkey" in answer.error) for answer in refused] == [(503, True)] * 2
        assert provider.requests == []
        answer = budgeted.agent(stream=True, tools=[weather.get_weather]).run(weather.QUERY)
        assert answer.text == weather.ANSWER
        rows = budgeted.sql(f"SELECT steps, status FROM sessions WHERE id = '{answer.session}'")
        assert rows == [{"steps": 3, "status": "done"}]
        health = budgeted.http.get("/healthz").json()
        assert ("Valkey" in health["problem"], health["faults"]) == (True, {})
    wait_for(lambda: is_healthy(budgeted, asking))
    assert (
        budgeted.agent(headers=METERED).ask("Metered.").status == asking.agent().ask("May ask.").status == 200
    )


def test_an_unparsed_generation_under_a_budget_is_refused_too(start_proxy, team, valkey, provider):
    with valkey.stopped(keep_data=False):
        proxy = start_proxy("allow_unparsed = true\n" + cap(5) + team)
        provider.script = lambda asked: Raw([b"{}"])
        assert (
            proxy.http.post("/openai/v1/completions", json={"model": "m", "prompt": "Hi"}).status_code == 503
        )
        assert proxy.http.get("/openai/v1/models").status_code == 200
    wait_for(lambda: is_healthy(proxy))


def test_a_session_goes_on_into_an_outage_and_out_of_it(start_pair, valkey):
    a, b = start_pair()
    agent = a.agent()

    def ask(proxy):
        agent.url = proxy.url
        agent.ask(f"Question {len(agent.answers)}")
        return wait_for_steps(proxy, len(agent.answers))

    ask(a)
    with valkey.stopped(keep_data=True):
        for proxy in (a, b, a):
            ask(proxy)
    wait_for(lambda: is_healthy(a, b))
    rows = [(row["session_id"], row["step_index"]) for row in ask(b)]
    assert rows == [(agent.answers[0].session, index) for index in range(5)]
    assert [row["turn_index"] for row in b.sql("SELECT turn_index FROM steps ORDER BY started_at")] == [
        *range(5)
    ]


def test_a_call_that_ends_in_an_outage_is_still_charged(start_pair, valkey, provider):
    pair = start_pair(cap(3))
    gate = threading.Event()
    provider.script = lambda asked: Raw([gate, *provider.render(asked, Say("Hi.")).chunks])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(pair[0].agent().ask, "Under way.")
        wait_for(lambda: provider.requests)
        with valkey.stopped(keep_data=True):
            gate.set()
            assert running.result(30).text == "Hi."
    wait_for(lambda: is_healthy(*pair))
    assert pair[1].api.budgets()[0]["spent"]["steps"] == 1
    assert statuses(pair, 3) == [200, 200, 402]


def test_a_threshold_passed_in_an_outage_still_alerts(start_proxy, team, valkey):
    proxy = start_proxy(cap(2, "alert") + team)
    statuses([proxy], 1)
    with valkey.stopped(keep_data=True):
        assert statuses([proxy], 3) == [200] * 3
    wait_for(lambda: is_healthy(proxy))
    statuses([proxy], 1)
    assert proxy.api.budgets()[0]["spent"]["steps"] == 5
    assert proxy.sql("SELECT kind FROM alerts") == [{"kind": "budget_exceeded"}]


@pytest.mark.parametrize("valkey", ["standalone", "cluster"], indirect=True)
def test_spend_and_links_are_rebuilt_when_valkey_loses_its_data(start_pair, valkey):
    a, b = start_pair(cap(7))
    agent = a.agent()
    session = agent.ask("Before.").session
    assert statuses([a, b], 4) == [200] * 4
    wait_for_steps(b, 5)
    valkey.flush()
    agent.url = b.url
    assert agent.ask("After.").session == session
    assert statuses([a, b], 3) == [200, 402, 402]
    valkey.flush()
    wait_for_steps(b, 9)
    assert statuses([b], 1) == [402]
    assert b.sql("SELECT kind FROM alerts") == [{"kind": "budget_exceeded"}]


def test_a_missing_extra_is_named(team, tmp_path):
    (config := tmp_path / "team.toml").write_text(team)
    without_valkey = "import sys; sys.modules['valkey'] = None; from steptape.cli.main import main; main()"
    flags = ["--config", config, "--data", tmp_path / "data", "--port", "0"]
    command = [sys.executable, "-c", without_valkey, "serve", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "pip install 'steptape[team]'" in done.stderr) == (2, True)
