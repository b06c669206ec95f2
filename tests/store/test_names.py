"""A filter that listens from some moment on, and is then told all, has every name."""

import threading
from concurrent.futures import ThreadPoolExecutor

from steptape.tracer.records import FactRecord
from steptape.tracer.store import names
from tests.support.records import step


def test_a_write_that_was_announced_too_early_is_waited_for(store):
    announced, may_commit, told = threading.Event(), threading.Event(), set()
    records = [
        step("a", turn_index=2, agent_id="one", user_id="ada", tags=("x", "y"), key_hash="k"),
        FactRecord(key="fact", session_id=None, value=b"1"),
    ]
    store.names.listener = lambda _: announced.set() or may_commit.wait(30)
    store.append(*records)
    assert store.names.is_pending("user:ada")
    with ThreadPoolExecutor() as pool:
        pool.submit(store.flush)
        assert announced.wait(30)
        threading.Timer(0.2, may_commit.set).start()
        assert store.names.tell_all(lambda some: told.update(some) or True) == store.names.edition()
    assert told == set(names.of_records(records))
    assert len(told) == 8
