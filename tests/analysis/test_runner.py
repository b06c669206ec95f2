"""Each stored step reaches the analysers once, whatever else goes on."""

import json
import time
from contextlib import suppress

import pytest
from msgspec.structs import replace

from steptape.tracer.store.analysis import runner
from steptape.tracer.store.analysis.runner import Runner, pending
from tests.support.analysis import analyse
from tests.support.records import exchange, step


class Witness:
    """Notes the steps of each batch that is written."""

    def __init__(self, seen, meanwhile=lambda work: None):
        self.seen, self.meanwhile = seen, meanwhile

    def analyse(self, work):
        self.meanwhile(work)
        return lambda transaction: self.seen.extend(each.id for each in work.steps)


def chat(id, session_id, system):
    body = json.dumps({"model": "m", "messages": [{"role": "system", "content": system}]}).encode()
    return step(id, session_id, exchange=replace(exchange(body), path="/v1/chat/completions"))


def test_a_batch_is_worked_out_again_if_a_session_was_deleted_meanwhile(store):
    store.append(step("1", "kept"), step("2", "gone"))
    seen, deletions = [], [lambda: store.delete_session("gone")]
    if store.dialect.name == "duckdb":
        store.database.reclaim = lambda: None  # It would wait for the analyser's own snapshot.
    analyse(store, lambda: Witness(seen, lambda work: deletions and deletions.pop()()))
    assert seen == ["1"]


def test_of_two_runners_with_the_same_batch_one_writes(store):
    store.append(step("1"), step("2"))
    seen, database = [], store.caught_up()
    quick = Runner(lambda: [Witness(seen)])
    slow = Runner(lambda: [Witness(seen, lambda work: quick.run_batch(database))])
    slow.run_batch(database)
    assert (seen, pending(database)) == (["1", "2"], 0)

    store.append(step("3"))
    assert not slow.run_batch(store.caught_up())
    assert quick.run_batch(database)
    assert seen == ["1", "2", "3"]


def test_a_step_that_cannot_be_analysed_holds_up_no_other(store):
    def fail(work):
        if any(each.id == "3" for each in work.steps):
            raise ValueError("a fault")

    store.append(*[step(str(number)) for number in range(8)])
    seen = []
    running = Runner(lambda: [Witness(seen, fail)])
    with pytest.raises(ValueError, match="a fault"):
        running.run_batch(store.caught_up())
    for _ in range(20):
        with suppress(ValueError):
            running.run_batch(store.caught_up())
    assert (seen, pending(store.caught_up())) == (list("0124567"), 0)


def test_recent_steps_go_before_a_backlog(store, monkeypatch):
    store.append(step("old"))
    between = time.time()
    store.append(step("new"))
    seen, database = [], store.caught_up()
    monkeypatch.setattr(runner, "time", type("Clock", (), {"time": lambda: between + runner.RECENT_SECONDS}))
    running = Runner(lambda: [Witness(seen)])
    assert [running.run_batch(database, recent=recent) for recent in (True, True, False)] == [
        True,
        False,
        True,
    ]
    assert seen == ["new", "old"]


def test_requests_are_read_across_batches_and_out_of_order(store):
    found = {}

    class Reader:
        def analyse(self, work):
            rows = work.snapshot.execute("SELECT seq, id FROM internal.steps ORDER BY seq")
            for wanted in (rows[-2:], rows[:1], rows):
                for sent in work.requests.of(work.snapshot, dict(wanted)):
                    found.setdefault(dict(rows)[sent.seq], set()).add(sent.request.system)

    running = Runner(lambda: [Reader()])
    for turn in range(3):
        store.append(*[chat(f"{name}{turn}", name, f"Be {name}{turn}.") for name in "abc"], step(f"x{turn}"))
        running.run_batch(store.caught_up())
    assert found == {f"{name}{turn}": {f"Be {name}{turn}."} for name in "abc" for turn in range(3)}
