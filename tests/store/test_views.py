import time

import pytest
from msgspec.structs import replace

from steptape.tracer.conversation import Usage
from steptape.tracer.records import AgentNameRecord, ContextSplit, ReleaseRecord, SessionRecord, new_id
from tests.support.records import alert, approval, call, delivery, result, rows, step

FIXED_COLUMNS = {
    "tool_calls": "session_id step_id step_index position call_id query tool_name tool_args tool_result"
    " status inferred latency_ms latency_exact cost_usd source",
    "steps": "id session_id kind step_index turn_index agent parent_step_id linked_by api upstream model"
    " query text status http_status started_at latency_ms first_token_ms input_tokens output_tokens"
    " cache_read_tokens cache_write_tokens reasoning_tokens usage_estimated cost_usd replayed",
    "sessions": "id name query status started_at ended_at steps tool_calls input_tokens output_tokens"
    " cost_usd user_id tags replay_of forked_at",
    "alerts": "id created_at kind rule session_id message",
}
LATER = time.time() + 86_400


@pytest.mark.parametrize("view", FIXED_COLUMNS)
def test_the_fixed_columns_come_first(shared_store, view):
    fixed = FIXED_COLUMNS[view].split()
    assert shared_store.query(f"SELECT * FROM {view}").columns[: len(fixed)] == fixed


def test_a_session_totals_its_steps(store):
    usage = Usage(input_tokens=10, output_tokens=2)
    store.append(
        SessionRecord(id="s", created_at=1.0, name="old", tags=("a", "b\0")),
        SessionRecord(id="s", created_at=2.0, name="new"),
        step("1", started_at=10.0, step_index=0, status="error", query="first", user_id="u"),
        step("2", started_at=11.0, step_index=0, usage=usage, cost_usd=0.5, calls=(call("a"), call("b"))),
        step("3", started_at=12.0, step_index=1, usage=usage, query="second", latency_ms=1500.0),
        step("4", started_at=13.0, kind="other", cost_usd=0.25),
        step("5", "embeddings only", kind="other"),
        SessionRecord(id="labels only", created_at=1.0),
    )
    assert rows(store, "SELECT * FROM sessions") == [
        {
            **dict.fromkeys(["replay_of", "forked_at", "stopped_by", "experiment"]),
            "id": "s",
            "name": "new",
            "query": "first",
            "status": "done",
            "started_at": "1970-01-01T00:00:10+00:00",
            "ended_at": "1970-01-01T00:00:13.500000+00:00",
            "steps": 2,
            "tool_calls": 2,
            "input_tokens": 20,
            "output_tokens": 4,
            "cost_usd": 0.75,
            "user_id": "u",
            "tags": ["a", "b\ufffd"],
            "unpriced_steps": 1,
        }
    ]
    assert store.query("SELECT cost_usd FROM tool_calls").rows == [[0.25], [0.25]]


def test_a_replay_is_listed_before_its_first_step_and_unknown_is_null(store):
    store.append(SessionRecord(id="r", created_at=time.time(), replay_of="s", forked_at=0))
    sql = "SELECT status, steps, input_tokens, cost_usd, tags, replay_of, forked_at FROM sessions"
    assert store.query(sql).rows == [["running", 0, None, None, [], "s", 0]]
    store.append(step("1", "r", step_index=0))
    assert store.query(sql).rows == [["done", 1, None, None, [], "s", 0]]


def scenario(store, records):
    """Append records whose steps are named "1", "2" and so on, as a session of their own."""
    session_id = new_id()
    store.append(*[replace(record, session_id=session_id) for record in records()])
    return session_id


def release(verdict, **fields):
    return ReleaseRecord(step_id="1", session_id="s", verdict=verdict, **fields)


def asking(**fields):
    return step("1", calls=(call(),), **fields)


def held(until):
    return step("1", calls=(call(verdict="held", reason="asked"),), held_until=until)


def refused(kind):
    return step("1", status="refused", refusal=kind)


def answered(*results, kind="model", id="2"):
    return step(id, kind=kind, results=results)


@pytest.mark.parametrize(
    ("records", "session_status", "call_status"),
    [
        (lambda: [asking()], "running", "unanswered"),
        (lambda: [asking(started_at=time.time() - 601)], "abandoned", "unanswered"),
        (lambda: [asking(), answered(result("1"))], "done", "ok"),
        (lambda: [asking(), answered(result("1", is_error=True))], "done", "error"),
        (lambda: [asking(), answered(kind="mcp")], "running", "unanswered"),
        (lambda: [asking(), answered(result("1", exact=True), kind="tool")], "done", "ok"),
        (lambda: [step("1", calls=(call(source="provider"),))], "done", "unanswered"),
        (lambda: [step("1", calls=(call(is_final=True),))], "done", "unanswered"),
        (lambda: [asking(kind="mcp", results=(result("1", exact=True),))], "done", "ok"),
        (lambda: [step("1", calls=(call(verdict="denied"),), refusal="tool")], "stopped", "denied"),
        (lambda: [held(LATER), step("2")], "held", "held"),
        (lambda: [held(1.0)], "stopped", "denied"),
        (lambda: [held(LATER), release("allowed")], "running", "unanswered"),
        (lambda: [held(1.0), release("allowed"), answered(result("1"))], "done", "ok"),
        (lambda: [held(LATER), release("denied", refusal="tool")], "stopped", "denied"),
        (lambda: [step("1", status="error"), step("2", kind="other")], "error", None),
        (lambda: [step("1", status="aborted")], "error", None),
        (lambda: [refused("budget"), step("2", kind="mcp")], "stopped", None),
        (lambda: [refused("loop"), step("2", status="error")], "stopped", None),
        (lambda: [refused("budget"), step("2")], "done", None),
        (lambda: [refused("replay"), step("2", kind="mcp")], "done", None),
    ],
)
def test_status(shared_store, records, session_status, call_status):
    session_id = scenario(shared_store, records)
    sessions = shared_store.select("SELECT status FROM sessions WHERE id = ?", [session_id])
    calls = shared_store.select("SELECT status FROM tool_calls WHERE session_id = ?", [session_id])
    assert sessions.rows == [[session_status]]
    assert calls.rows == ([[call_status]] if call_status else [])


WIRE = result("1", "as read", latency_ms=900.0)
MCP = result("1", "as measured", latency_ms=5.0, exact=True, server="files")
RAISED = result("1", "KeyError", latency_ms=7.0, exact=True, is_error=True)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("results", "shown"),
    [
        ([WIRE, WIRE], ["as read", "ok", 900.0, False, "app", None]),
        ([MCP], ["as measured", "ok", 5.0, True, "mcp", "files"]),
        ([MCP, WIRE], ["as read", "ok", 5.0, True, "mcp", "files"]),
        ([WIRE, RAISED], ["KeyError", "error", 7.0, True, "app", None]),
        ([MCP, replace(WIRE, is_error=True)], ["as read", "error", 5.0, True, "mcp", "files"]),
    ],
)
def test_a_call_with_several_results_shows_once(shared_store, results, shown, together):
    later = [answered(*results)] if together else [answered(r, id=f"2{n}") for n, r in enumerate(results)]
    session_id = scenario(shared_store, lambda: [asking(), *later])
    sql = "SELECT tool_result, status, latency_ms, latency_exact, source, server FROM tool_calls"
    assert shared_store.select(f"{sql} WHERE session_id = ?", [session_id]).rows == [shown]


def test_agents_and_skills(store):
    store.append(
        step("1", step_index=0, turn_index=0, agent_id="a", agent="boss", model="big", cost_usd=1.0),
        step("2", step_index=1, turn_index=0, agent_id="b", model="small", parent_step_id="1", skill="pdf"),
        step("3", step_index=2, turn_index=1, agent_id="b", model="small", cost_usd=2.0),
        step("4", kind="mcp", context=ContextSplit(1, 2, 3, 4)),
        AgentNameRecord(session_id="s", agent_id="b", name="guess"),
        AgentNameRecord(session_id="s", agent_id="b", name="writer"),
    )
    agents = store.query("SELECT agent, model, parent_step_id, steps, cost_usd FROM agents ORDER BY agent")
    assert agents.rows == [["boss", "big", None, 1, 1.0], ["writer", "small", "1", 2, 2.0]]
    assert store.query("SELECT turn_index, skill, steps, cost_usd FROM skills").rows == [[0, "pdf", 2, 1.0]]
    split = "system_tokens, tool_definition_tokens, history_tokens, tool_result_tokens"
    assert store.query(f"SELECT {split} FROM steps WHERE id = '4'").rows == [[1, 2, 3, 4]]


def test_approvals_and_deliveries_show_their_latest_state(store):
    decided = approval("c", status="denied", decided_at=5.0, decided_by="ops", reason="no")
    store.append(approval("a"), approval("b", expires_at=1.0), approval("c"), decided)
    store.append(alert("x"), delivery("x", "pending"), delivery("x", "sent"))
    assert store.query("SELECT status, decided_at, decided_by, reason FROM approvals ORDER BY id").rows == [
        ["pending", None, None, None],
        ["expired", None, None, None],
        ["denied", "1970-01-01T00:00:05+00:00", "ops", "no"],
    ]
    sql = "SELECT message, state FROM alerts JOIN alert_deliveries ON alert_id = id"
    assert store.query(sql).rows == [["It loops.", "sent"]]


def test_nul_and_half_an_emoji_are_readable(store):
    odd, shown = "好\0\ud83d\\n\t", "好\ufffd\ufffd\\n\t"
    store.append(step("1", odd, text=odd, calls=(call(arguments=odd),), results=(result("1", odd),)))
    sql = "SELECT text, tool_args, tool_result FROM steps JOIN tool_calls ON step_id = id"
    assert store.query(sql).rows == [[shown] * 3]
    assert len(store.steps(odd)) == 1
