"""When a monitor alerts, through a real proxy."""

import re
import time
from functools import partial
from pathlib import Path

import pytest

from steptape.proxy.monitors import service
from steptape.proxy.serving import server
from steptape.tracer.errors import UnavailableError
from tests.monitors.driving import ERRORS, alerts, call, days_ago, evaluate, record
from tests.support import Call, Provider, Raw, Say, wait_for, weather
from tests.support.dashboard import page_text

FIRED, RECOVERED = "monitor", "monitor_recovered"
DOC = Path(__file__).parents[2] / "docs" / "monitors.md"


def test_the_loop_fires_and_recovers_by_itself_and_keeps_its_figures_without_content(
    start_proxy, monkeypatch
):
    monkeypatch.setattr(service, "TICK_S", 0.05)
    with Provider(lambda asked: Raw([b"{}"])) as hook:
        proxy = start_proxy(
            {"monitors": [ERRORS], "alerts": {"webhooks": [hook.url]}, "redact": {"keep_content": False}}
        )

        def heard():
            return [asked.json for asked in hook.requests if asked.json["rule"] == "errors"]

        call(proxy, ok=3, failed=2)
        [fired] = wait_for(heard)
        call(proxy, ok=7)
        wait_for(lambda: len(heard()) == 2)
    assert [(each["kind"], each["message"]) for each in heard()] == [
        (FIRED, "Monitor errors fired: the error rate is 40% for 5 calls in the last 10 min, above 20%."),
        (
            RECOVERED,
            "Monitor errors recovered: the error rate is 16.67% for 12 calls in the last 10 min,"
            " not above 20%.",
        ),
    ]
    assert alerts(proxy, "id") == [each["id"] for each in heard()]
    assert "of 2" in page_text(proxy, fired["link"].removeprefix(f"{proxy.url}/ui/"))
    assert re.search(r'kind="monitor".*\} 1', proxy.http.get("/metrics").text)


def test_it_alerts_once_across_restarts_and_retention_and_can_fire_again(watching):
    proxy, state = watching(ERRORS), re.search(r"```sql\n(.*?)```", DOC.read_text(), re.DOTALL)[1]
    call(proxy, failed=4)
    quiet = evaluate(proxy)["errors"]
    assert (quiet["state"], quiet["reason"]) == ("quiet", "It needs 5 calls in the window, and has 4.")
    call(proxy, ok=1)
    fired = evaluate(proxy)["errors"]
    assert [fired[key] for key in ("state", "value", "count", "threshold")] == ["firing", 0.8, 5, 0.2]
    proxy.restart()
    assert (evaluate(proxy)["errors"]["since"], alerts(proxy)) == (fired["since"], [FIRED])
    assert [(row["monitor"], row["firing"]) for row in proxy.sql(state)] == [("errors", True)]

    proxy.services.store.delete_before(time.time())
    stopped = evaluate(proxy)["errors"]
    assert (stopped["state"], stopped["reason"]) == ("firing", "It needs 5 calls in the window, and has 0.")
    call(proxy, failed=5)
    assert (evaluate(proxy)["errors"]["state"], alerts(proxy)) == ("firing", [])

    record(proxy, time.time(), ok=45)
    assert evaluate(proxy)["errors"]["state"] == "ok"
    assert [(row["monitor"], row["firing"]) for row in proxy.sql(state)] == [("errors", False)]
    proxy.restart()
    evaluate(proxy)
    record(proxy, time.time(), failed=20)
    evaluate(proxy)
    assert alerts(proxy) == [RECOVERED, FIRED]


def test_what_steptape_turns_away_or_replays_is_no_error_and_only_knows_masked_names(watching, provider):
    proxy = watching(
        ERRORS,
        {"metric": "tool_error_rate", "above": 0},
        ERRORS | {"name": "acme", "only": {"user": "*@ACME.com", "tag": "desk-*"}},
        redact={"patterns": [r"\w+@acme\.com", r"desk-\d+"]},
        tools={"on_deny": "tell_model", "rules": [{"match": "drop_table", "action": "deny"}]},
    )
    failed, fine = call(proxy, 1, 1, headers={"x-steptape-user": "ann@acme.com", "x-steptape-tags": "desk-7"})
    proxy.api.stop_session(fine.session)
    assert proxy.agent(headers={"x-steptape-session": fine.session}).ask("More").refusal == "budget"
    assert proxy.agent(upstream="nowhere").ask("Hi").status >= 400
    replay = proxy.api.call("POST", "/api/replays", {"session": failed.session})["id"]
    again = proxy.agent()
    again.url += f"/r/{replay}"
    assert again.ask(provider.requests[0].query).status == 529
    provider.queue(
        Say(calls=[Call("drop_table")]), Say(calls=[Call("get_weather", {"city": "Oslo"})]), Say("Ok")
    )
    proxy.agent(tools=[weather.get_weather]).run("Tidy up")
    seen = {name: (it["value"], it["count"]) for name, it in evaluate(proxy).items()}
    assert seen == {"errors": (0.2, 5), "tool_error_rate": (0, 1), "acme": (0.5, 2)}
    assert alerts(proxy) == []


def test_a_value_that_hovers_or_swings_does_not_flood(watching):
    proxy, start = watching(ERRORS | {"over_s": 60}), days_ago(1)

    def minute(number, failed):
        record(proxy, start + 60 * number - 1, ok=20 - failed, failed=failed)
        return evaluate(proxy, at=start + 60 * number)["errors"]

    for number in range(6):
        hovering = minute(number, 4 if number % 2 else 5)
    assert hovering["reason"] == "It recovers once the value has been within its threshold for 1 min."
    assert alerts(proxy) == [FIRED]
    assert minute(6, 4)["state"] == "ok"
    for number in range(7, 17):
        minute(number, 10 * (number % 2))
    assert alerts(proxy) == [FIRED, RECOVERED, FIRED, RECOVERED, FIRED]
    assert alerts(proxy, "message")[-1].endswith("so it will recover only after 30 min within its threshold.")
    assert [minute(number, 0)["state"] for number in (45, 46)] == ["firing", "ok"]
    assert [minute(110, 10)["state"], minute(111, 0)["state"]] == ["firing", "ok"]


def test_cost_is_known_without_traffic(watching):
    cost, start = {"metric": "cost_usd", "over_s": 60}, days_ago(1)
    proxy = watching(
        cost | {"name": "high", "above": 0.3, "min_count": 3},
        cost | {"name": "silent", "below": 0.05},
        cost | {"name": "cheap", "below": 0.05, "min_count": 1},
    )

    def states(at):
        return [it["state"] for it in evaluate(proxy, at=start + at).values()]

    assert evaluate(proxy, at=start)["silent"]["reason"] == "Steptape has not been recording for 1 min yet."
    record(proxy, start, ok=3, cost_usd=0.1)
    assert states(1) == ["ok", "quiet", "quiet"]
    record(proxy, start, ok=1, cost_usd=1200)
    assert states(2) == ["firing", "quiet", "quiet"]
    assert states(70) == ["quiet", "firing", "quiet"]
    record(proxy, start + 80, ok=1, cost_usd=0.4)
    assert states(81) == ["quiet", "ok", "ok"]
    assert [message.partition(": the cost is ")[2] for message in alerts(proxy, "message")] == [
        "$1,200.30 for 4 calls in the last 1 min, above $0.30.",
        "$0.00 for 0 calls in the last 1 min, not above $0.30.",
        "$0.00 for 0 calls in the last 1 min, below $0.05.",
        "$0.40 for 1 call in the last 1 min, not below $0.05.",
    ]


def test_a_failed_read_changes_nothing(watching, monkeypatch):
    proxy = watching({"name": "high", "metric": "cost_usd", "above": 1}, {"metric": "cost_usd", "below": 1})
    record(proxy, days_ago(1), ok=1)
    record(proxy, time.time(), ok=1, cost_usd=2)
    evaluate(proxy)

    def fail(*_):
        raise UnavailableError("The disk is gone.")

    with monkeypatch.context() as patch:
        patch.setattr(proxy.services.store, "measure", fail)
        seen = evaluate(proxy, at=time.time() + 1000).values()
    assert [(it["state"], it["value"], it["reason"]) for it in seen] == [
        ("firing", None, "The disk is gone."),
        ("unknown", None, "The disk is gone."),
    ]
    assert ([it["state"] for it in evaluate(proxy).values()], alerts(proxy)) == (["firing", "ok"], [FIRED])


def test_an_edited_or_removed_monitor_does_not_repeat_itself(watching):
    proxy = watching(ERRORS)
    call(proxy, ok=3, failed=3)
    evaluate(proxy)
    proxy.restart({})
    assert proxy.api.call("GET", "/api/monitors") == []
    proxy.restart({"monitors": [ERRORS | {"name": "Errors", "above": 0.3, "over_s": 900}]})
    assert (evaluate(proxy)["Errors"]["state"], alerts(proxy)) == ("firing", [FIRED])
    proxy.restart({"monitors": [ERRORS | {"above": 0.9}]})
    evaluate(proxy)
    assert alerts(proxy, "message")[1].startswith("Monitor errors recovered under its changed settings: ")


@pytest.mark.parametrize("relays", [False, True])
def test_a_commands_server_alerts_only_for_traffic_that_it_relays(watching, monkeypatch, relays):
    proxy = watching(ERRORS)
    record(proxy, days_ago(1), ok=1)
    call(proxy, ok=3, failed=3)
    evaluate(proxy)
    monkeypatch.setattr(server, "Server", partial(server.Server, on_demand=True))
    others = [ERRORS | {"above": 0.9}, ERRORS | {"name": "own"}, {"metric": "cost_usd", "below": 100}]
    proxy.restart({"monitors": others})
    call(proxy, ok=int(relays))
    seen = evaluate(proxy)
    assert (seen["errors"]["state"], seen["errors"]["reason"]) == ("firing", "It fired under other settings.")
    assert alerts(proxy, "rule") == ["errors", "own"][: 1 + relays]
