"""Every metric over real runs of an agent, and where people see the monitors."""

import json

import pytest

from tests.monitors.driving import alerts, by_hand, evaluate
from tests.support import Provider, Proxy
from tests.support.dashboard import HOSTILE, page_text
from tests.support.runs import airline, needs_runs, play, replies, script

pytestmark = needs_runs

MONITORS = [
    {"name": "provider", "metric": "error_rate", "above": 0.01},
    {"name": HOSTILE, "metric": "tool_error_rate", "above": 0.02, "min_count": 20},
    {"name": "spend", "metric": "cost_usd", "above": 0.1, "only": {"user": "trial-0"}},
    {"name": "slow", "metric": "latency_p95_ms", "times_usual": 3},
    {"name": "reward", "metric": "score:reward", "below": 0.9, "min_count": 10},
]


@pytest.fixture(scope="module")
def runs():
    return airline()[::10]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    answer = script(lambda asked: {"prompt_tokens": 1000, "completion_tokens": 0})
    settings = {"monitors": MONITORS, "prices": {"m": {"input": 10, "output": 10}}}
    with pytest.MonkeyPatch.context() as patch, Provider(answer) as provider:
        by_hand(patch)
        with Proxy(tmp_path_factory.mktemp("runs"), provider, settings) as proxy:
            play([proxy], range(0, 200, 10))
            evaluate(proxy)
            yield proxy


def test_each_value_is_what_the_runs_hold(proxy, runs):
    shown = [message for run in runs for message in run["messages"][: replies(run)[-1]]]
    results = [message["content"].startswith("Error") for message in shown if message["role"] == "tool"]
    calls = sum(len(replies(run)) for run in runs)
    first_trial = sum(len(replies(run)) for run in runs if run["trial"] == 0)
    seen = {name: (it["state"], it["value"], it["count"]) for name, it in evaluate(proxy).items()}
    latencies = proxy.sql("SELECT quantile_cont(latency_ms, 0.95) AS p95 FROM steps")
    assert seen == {
        "provider": ("ok", 0, calls),
        HOSTILE: ("firing", pytest.approx(sum(results) / len(results)), len(results)),
        "spend": ("firing", pytest.approx(first_trial / 100), first_trial),
        "slow": ("quiet", pytest.approx(latencies[0]["p95"]), calls),
        "reward": ("firing", pytest.approx(sum(run["reward"] for run in runs) / len(runs)), len(runs)),
    }
    assert alerts(proxy, "rule") == [HOSTILE, "spend", "reward"]


def test_each_alert_links_to_its_traffic(proxy, runs):
    tools, *lists = [page_text(proxy, link.partition("/ui/")[2]) for link in alerts(proxy, "link")]
    assert "get_user_details" in tools
    assert [f"of {len(runs)}" in text for text in lists] == [True, True]


def test_the_page_and_the_command_show_them(proxy):
    page, printed = page_text(proxy, "budgets"), proxy.cli("budgets").stdout
    for words in ("above $0.10", "10 min, only user trial-0", "until 3 earlier windows have had 1 call each"):
        assert words in page and words in printed
    assert json.loads(proxy.cli("budgets", "--json").stdout) == []
