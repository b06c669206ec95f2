"""The loop breaker disregards request ids and times in results, and nothing else."""

import json
import uuid

import pytest

from tests.grouping.apps import App
from tests.grouping.habits import REWRITES
from tests.support import APIS, Call

REPEATS = 3
BROKEN, SPARED = [None] * REPEATS + ["loop"], [None] * (REPEATS + 1)


def an_id(step):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(step)))


SAME_FACTS = {
    "nothing": lambda step: json.dumps({"orders": []}),
    "request id": lambda step: json.dumps({"orders": [], "request_id": an_id(step)}),
    "trace id": lambda step: json.dumps({"orders": [], "meta": {"traceId": an_id(step).replace("-", "")}}),
    "timestamp": lambda step: json.dumps({"orders": [], "checked_at": f"2026-03-02T09:15:{step:02}Z"}),
    "epoch": lambda step: json.dumps({"orders": [], "timestamp": 1_772_442_900 + step}),
    "time taken": lambda step: json.dumps({"orders": [], "elapsed_ms": 40 + step}),
    "short names": lambda step: json.dumps({"orders": [], "reqId": an_id(step), "time_ms": 40 + step}),
    "last line": lambda step: f"No orders.\nDone in {12 + step}ms",
    "prose": lambda step: f"No orders as of 09:15:{step:02} (request id: {an_id(step)})",
}
NEW_FACTS = {
    "number": lambda step: json.dumps({"percent": 10 * step, "request_id": an_id(step)}),
    "cursor": lambda step: json.dumps({"orders": [], "next_cursor": an_id(step).replace("-", "")}),
    "record id": lambda step: json.dumps({"order_id": an_id(step)}),
    "date": lambda step: json.dumps({"next_free_day": f"2026-03-{10 + step}"}),
    "length of stay": lambda step: json.dumps({"duration_days": 3 + step}),
    "time as a cursor": lambda step: json.dumps(
        {"orders": [], "continue_after": f"2026-03-02T09:15:0{step}Z"}
    ),
    "path": lambda step: f"Wrote /tmp/export/part-{step}.csv",
    "prose": lambda step: f"{9 - step} people are ahead of you at 09:15:{step:02}",
}


@pytest.fixture(scope="module")
def breaker(start_shared):
    return start_shared({"loops": {"max_repeats": REPEATS, "action": "block"}})


def poll(app, topic, result, arguments=lambda step: {}):
    """The refusal of each request."""
    app.ask(f"Any orders at {topic}?", Call("orders", {"shop": topic} | arguments(0)))
    for step in range(1, REPEATS + 1):
        app.give(result(step), Call("orders", {"shop": topic} | arguments(step)))
    return [answer.refusal for answer in app.answers]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("varying", SAME_FACTS)
def test_results_that_differ_only_in_request_ids_and_times_are_a_loop(breaker, topic, api, varying):
    assert poll(App(breaker, api), topic, SAME_FACTS[varying]) == BROKEN


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("varying", NEW_FACTS)
def test_a_poll_whose_facts_change_is_spared(breaker, topic, api, varying):
    assert poll(App(breaker, api), topic, NEW_FACTS[varying]) == SPARED


@pytest.mark.parametrize(
    "arguments",
    [lambda step: {"request_id": an_id(step)}, lambda step: {"at": f"2026-03-02T09:{step:02}:00Z"}],
    ids=["id", "time"],
)
def test_an_id_or_a_time_in_the_arguments_is_a_fact(breaker, topic, arguments):
    assert poll(App(breaker), topic, lambda step: "None found.", arguments) == SPARED


@pytest.mark.parametrize("rewrite", ["clock", "closing", "elided", "last_pair", "summary"])
def test_a_loop_is_seen_in_a_rewritten_history(breaker, topic, rewrite):
    assert poll(App(breaker, rewrites=REWRITES[rewrite]), topic, SAME_FACTS["request id"]) == BROKEN
