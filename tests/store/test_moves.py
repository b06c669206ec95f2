"""Steps that change sessions: an adopted side call, and a detached agent."""

import pytest
from msgspec.structs import replace

from steptape.tracer.errors import NotFoundError
from steptape.tracer.records import AdoptionRecord, SessionRecord
from steptape.tracer.store.base import SpendScope
from steptape.tracer.tapes import dump_tape, load_tape
from tests.support.records import call, exchange, rows, step

LOOSE = "other-2027-01-01"


def side_call(id, session_id=LOOSE, **fields):
    body = exchange(b"embed " * 50 + id.encode())
    return step(id, session_id, kind="other", cost_usd=0.25, exchange=body, **fields)


def adoption(step_id, session_id="s"):
    labels = {"turn_index": 0, "user_id": "ada", "tags": ("rag",)}
    return AdoptionRecord(step_id=step_id, from_session_id=LOOSE, session_id=session_id, **labels)


@pytest.mark.parametrize("is_stored", [False, True], ids=["in one batch", "later"])
def test_a_side_call_moves_whole(store, is_stored):
    calls = [side_call("a"), side_call("b"), side_call("c", user_id="bob", tags=("own",)), side_call("d")]
    store.append(*calls, step("1", cost_usd=1.0, turn_index=0))
    if is_stored:
        store.steps(LOOSE)
    store.append(adoption("b"), adoption("c"))
    assert store.steps(LOOSE, exchanges=True) == [calls[0], calls[3]]
    assert store.steps("s", exchanges=True)[:2] == [
        replace(calls[1], session_id="s", turn_index=0, user_id="ada", user_inherited=True, tags=("rag",)),
        replace(calls[2], session_id="s", turn_index=0),
    ]
    assert store.query("SELECT id, cost_usd, tags FROM sessions").rows == [["s", 1.5, ["rag", "own"]]]
    assert [store.spend(SpendScope(session_id=name)).cost_usd for name in ("s", LOOSE)] == [1.5, 0.5]
    tape = load_tape(dump_tape(store.session("s"), store.steps("s", exchanges=True)))
    assert (tape.steps[0].exchange.body, tape.steps[0].tags) == (calls[1].exchange.body, ("rag",))
    store.delete_session("s")
    assert store.select("SELECT step_id FROM internal.exchanges ORDER BY 1").rows == [["a"], ["d"]]
    assert store.exchange("d") == calls[3].exchange


def test_an_emptied_session_goes_and_the_first_claim_holds(store):
    store.append(SessionRecord(id=LOOSE, created_at=1.0), side_call("a"), adoption("a"), adoption("a", "t"))
    assert store.session_of_step("a") == "s"
    assert store.select("SELECT * FROM internal.adoptions").rows == []
    with pytest.raises(NotFoundError):
        store.resolve_session(LOOSE)


def test_only_a_side_call_of_no_turn_is_adopted(store):
    store.append(step("a", LOOSE), side_call("b", turn_index=0), adoption("a"), adoption("b"))
    assert len(store.steps(LOOSE)) == 2


def test_an_adoption_waits_for_the_step_of_another_proxy(opened, postgres):
    url = postgres.new_database()
    quick, slow = opened(url), opened(url)
    quick.append(step("1"), adoption("a"))
    assert len(quick.steps("s")) == 1
    slow.append(side_call("a"))
    assert slow.session_of_step("a") == "s"


def run_of(agent, session_id, at, **fields):
    """One agent's turn: an embedding, a question and a call."""
    own = {"agent_id": agent, "query": f"{agent}?", "cost_usd": 1.0, "tags": (agent, "both")}
    link = {key: fields.pop(key) for key in ("parent_step_id", "linked_by") if key in fields}
    first = fields.pop("step_index", 0)
    turn = {"turn_index": fields.pop("turn_index", 0)}
    own |= turn | fields
    who = {key: value for key, value in fields.items() if key.startswith("user")}
    return [
        side_call(f"{agent}e", session_id, started_at=at, **turn, **who),
        step(
            f"{agent}0", session_id, started_at=at + 1, step_index=first, new_input=f"{agent}?", **link, **own
        ),
        step(
            f"{agent}1",
            session_id,
            started_at=at + 2,
            step_index=first + 1,
            previous_step_id=f"{agent}0",
            calls=(call(),) * (agent == "b"),
            **own,
        ),
    ]


@pytest.mark.parametrize(("first_user", "second_user"), [("ada", None), (None, "bob"), ("ada", "bob")])
def test_detaching_leaves_both_as_if_never_linked(store, opened, first_user, second_user):
    linked = {"parent_step_id": "a1", "linked_by": "text", "step_index": 2, "turn_index": 1, "query": "a?"}
    user = {"user_id": second_user or first_user, "user_inherited": not second_user}
    store.append(
        SessionRecord(id="s", created_at=10.0, user_id=first_user, tags=("run",)),
        *run_of("a", "s", 10.0, user_id=first_user),
        SessionRecord(id="s", created_at=20.0, user_id=second_user, tags=("b",)),
        *run_of("b", "s", 20.0, **linked, **user),
    )
    store.detach("b0", "new")
    apart = opened()
    apart.append(
        SessionRecord(id="s", created_at=10.0, user_id=first_user, tags=("run",)),
        *run_of("a", "s", 10.0, user_id=first_user),
        SessionRecord(id="new", created_at=20.0, user_id=second_user),
        *run_of("b", "new", 20.0, user_id=second_user),
    )
    for sql in ("SELECT * FROM sessions ORDER BY id", "SELECT * FROM steps ORDER BY id"):
        assert rows(store, sql) == rows(apart, sql)
    for name in ("s", "new"):
        assert (store.session(name), store.steps(name)) == (apart.session(name), apart.steps(name))


def test_a_user_who_came_from_the_detached_agent_leaves_with_it(store):
    store.append(
        step("1", agent_id="a", user_id="ada"),
        step("2", agent_id="b", parent_step_id="1", user_id="bob"),
        step("3", agent_id="a", user_id="bob", user_inherited=True),
    )
    store.detach("2", "new")
    assert [found.user_id for found in store.steps("s")] == ["ada", "ada"]
