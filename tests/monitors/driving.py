"""Monitors that are evaluated when a test says so, and at the time that it names."""

import asyncio
import time
from functools import partial

from steptape.proxy.monitors.service import Monitors
from steptape.tracer.records import new_id
from tests.support import Say, wait_for
from tests.support.records import step

ERRORS = {"name": "errors", "metric": "error_rate", "above": 0.2, "min_count": 5}
_LOOPS = {}


def by_hand(patch):
    async def note_loop(monitors):
        _LOOPS[monitors] = asyncio.get_running_loop()
        try:
            await asyncio.Future()
        finally:
            del _LOOPS[monitors]

    patch.setattr(Monitors, "_keep_evaluating", note_loop)


def evaluate(*proxies, at=None):
    """All at once. Gives the first one's monitors by name."""
    running = [
        asyncio.run_coroutine_threadsafe(each.evaluate(at), wait_for(partial(_LOOPS.get, each)))
        for each in [proxy.services.monitors for proxy in proxies]
    ]
    for evaluation in running:
        evaluation.result(60)
    assert "evaluating a monitor" not in proxies[0].services.faults.counts
    return {status["name"]: status for status in proxies[0].api.call("GET", "/api/monitors")}


def alerts(proxy, column="kind", rule="%"):
    sql = f"SELECT {column} FROM alerts WHERE kind LIKE 'monitor%' AND rule LIKE '{rule}' ORDER BY created_at"
    return [row[column] for row in proxy.sql(sql)]


def call(proxy, ok=0, failed=0, **options):
    proxy.provider.queue(*[Say("Overloaded", status=529)] * failed, *[Say("Fine.")] * ok)
    return [proxy.agent(**options).ask(f"Question {new_id()}") for _ in range(failed + ok)]


def record(proxy, at, ok=0, failed=0, **fields):
    """Calls that ended at an earlier time."""
    statuses = ["ok"] * ok + ["error"] * failed
    fields = {"started_at": at, "step_index": 0, "latency_ms": 0} | fields
    proxy.services.store.append(*[step(new_id(), new_id(), status=status, **fields) for status in statuses])


def days_ago(days):
    """At midnight, so that windows start there."""
    return (time.time() // 86_400 - days) * 86_400
