"""What each metric counts, on both stores."""

import time

import pytest

from steptape.tracer.records import FactRecord, ScoreRecord, new_id
from steptape.tracer.store.base import Measure, Sample
from steptape.tracer.store.selection import MASKED_MATCHES, Selection, match_key
from tests.support.records import alert, result, step

START = time.time() // 100 * 100 - 1000
MASKED = "[REDACTED]-0123456789abcdef"
NOT_PRODUCTION = ({"replayed": True}, {"imported": True}, {"experiment": "e"})


def sent(id, session_id=None, at=10, **fields):
    return step(id, session_id or id, **{"started_at": START + at, "step_index": 0} | fields)


def score(session_id, value, at=10, **fields):
    fields = {"name": "Helpful", "source": "app"} | fields
    return ScoreRecord(id=new_id(), session_id=session_id, value=value, created_at=START + at, **fields)


@pytest.fixture(scope="module")
def store(shared_store):
    acme = {"user_id": "ACME-1", "tags": ("web", "Checkout"), "model": "big-2026", "requested_model": "big"}
    shared_store.append(
        sent("old", at=-50, status="error", latency_ms=1000, cost_usd=100),
        sent("hung", at=-50, status="error", latency_ms=60_000, **acme),
        sent("a", latency_ms=100, cost_usd=1, **acme),
        sent("b", at=110, latency_ms=200, cost_usd=2, user_id="Straße", tags=("web",), model="small"),
        sent("left", at=110, status="aborted", latency_ms=1100, cost_usd=4, user_id=MASKED),
        FactRecord(key=f"{MASKED_MATCHES}:{match_key('*@acme.com', MASKED)}", session_id=None, value=b"true"),
        sent("refused", status="refused", refusal="budget", step_index=None, latency_ms=1, cost_usd=0),
        sent("busy", status="error", http_status=429, step_index=None, latency_ms=20_000),
        sent("embedding", kind="other", step_index=None, latency_ms=9000, cost_usd=0.5, charged=True),
        sent("listing", kind="other", step_index=None, status="error"),
        # One call fails at its MCP server and is then shown to the model, twice. One works, one is denied.
        sent("mcp", "a", kind="mcp", step_index=None, results=(result("a", is_error=True, exact=True),)),
        *[
            sent(id, "a", status="refused", step_index=None, results=(result("a"),), **acme)
            for id in ("shown", "retried")
        ],
        sent("run", "b", kind="tool", step_index=None, at=120, results=(result("b"),)),
        sent(
            "no",
            "b",
            kind="mcp",
            step_index=None,
            results=(result("b", "No", 1, is_error=True, denied=True),),
        ),
        score("a", 0),
        score("a", 1),
        score("a", 0, source="judge"),
        score("b", 0.75, at=-500, step_id="b"),
        score("b", 0.25, at=110),
        score("left", -1, at=110),
        score("old", 100, at=-50),
        score("hung", 100, name="other"),
    )
    for number, mark in enumerate(NOT_PRODUCTION):
        id, figures = f"not-{number}", {"latency_ms": 50_000, "cost_usd": 100} | acme | mark
        failure = result(id, is_error=True)
        shared_store.append(
            sent(id, status="error", **figures),
            sent(f"{id}+", id, results=(failure,), **figures),
            score(id, 100),
        )
    shared_store.flush()
    return shared_store


@pytest.mark.parametrize(
    ("metric", "only", "value", "count"),
    [
        ("error_rate", {}, 0.25, 4),
        ("error_rate", {"user": "acme-*"}, 0.5, 2),
        ("error_rate", {"user": "STRASSE"}, 0, 1),
        ("error_rate", {"user": "*@acme.com"}, 0, 1),
        ("error_rate", {"tag": "check*"}, 0.5, 2),
        ("error_rate", {"tag": "web", "model": "small"}, 0, 1),
        ("error_rate", {"model": "big"}, 0.5, 2),
        ("error_rate", {"model": "big-2026"}, None, 0),
        ("cost_usd", {}, 7.5, 5),
        ("cost_usd", {"tag": "*"}, 3, 3),
        ("cost_usd", {"tag": "it's ?"}, 0, 0),
        ("latency_p95_ms", {}, 1010, 3),
        ("tool_error_rate", {}, 0.5, 2),
        ("tool_error_rate", {"model": "big"}, 1, 1),
        ("score:helpful", {}, 0, 3),
        ("score:helpful", {"tag": "web", "user": "*e"}, 0.5, 1),
        ("score:it's", {}, None, 0),
    ],
)
def test_a_metric_is_of_the_production_traffic_that_only_takes(store, metric, only, value, count):
    sample = store.measure(Measure(metric, Selection(**only)), START)
    assert (sample.value, sample.count) == (pytest.approx(value), count)


@pytest.mark.parametrize(
    ("metric", "samples"),
    [
        ("error_rate", [Sample(0.5, 2), Sample(0, 2)]),
        ("tool_error_rate", [Sample(1, 1), Sample(0, 1)]),
        ("score:helpful", [Sample(0.5, 1), Sample(-0.25, 2)]),
    ],
)
def test_earlier_windows_are_measured_one_by_one(store, metric, samples):
    first = int(START // 100)
    assert store.measure_windows(Measure(metric), 100, range(first, first + 5)) == dict(
        enumerate(samples, first)
    )
    assert store.measure_windows(Measure(metric), 100, range(first, first + 1)) == {first: samples[0]}


def test_only_the_first_change_of_a_fact_is_stored_with_its_alert(store):
    def swap(before, after):
        return store.swap_fact(
            FactRecord(key="k", session_id=None, value=after), before, alert(after.decode())
        )

    assert [swap(None, b"a"), swap(None, b"b"), swap(b"a", b"c"), swap(b"a", b"d")] == [
        True,
        False,
        True,
        False,
    ]
    assert (store.facts("k"), store.query("SELECT id FROM alerts ORDER BY id").rows) == (
        [b"c"],
        [["a"], ["c"]],
    )
