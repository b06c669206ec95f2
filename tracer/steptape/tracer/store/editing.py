"""Changes to whole sessions. Each runs in one transaction, with no other write going on."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from steptape.tracer.errors import ConflictError, InputError
from steptape.tracer.records import Record, SessionRecord, StepRecord
from steptape.tracer.store import reading
from steptape.tracer.store.chains import Packer
from steptape.tracer.store.database import Transaction, placeholders
from steptape.tracer.store.tables import COLUMNS, STEP_TABLES, Batch, decode_record, encode_record, session_of

_DELETE_SESSIONS = 5000


def insert_session(transaction: Transaction, records: Iterable[Record], stamp: Callable[[], int]) -> bool:
    batch, sessions = Batch(Packer()), set()
    for record in records:
        batch.add(stamp(), decode_record(encode_record(record)))
        sessions.add(session_of(record))
    if any(reading.session_exists(transaction, session_id) for session_id in sessions if session_id):
        return False
    batch.store(transaction)
    return True


def delete_sessions(transaction: Transaction, ids: Sequence[str], tables: Iterable[str] = COLUMNS) -> None:
    for table in tables:
        for start in range(0, len(ids), _DELETE_SESSIONS):
            some = ids[start : start + _DELETE_SESSIONS]
            transaction.execute(
                f"DELETE FROM internal.{table} WHERE session_id IN ({placeholders(some)})", some
            )
    if ids:
        transaction.execute("UPDATE internal.store SET edits = edits + 1")


def delete_before(transaction: Transaction, cutoff: float) -> list[str]:
    found = transaction.execute(
        "SELECT session_id FROM ("
        " SELECT session_id, started_at AS step_at, NULL AS label_at FROM internal.steps"
        " UNION ALL SELECT session_id, NULL, created_at FROM internal.labels"
        ") times GROUP BY session_id HAVING coalesce(max(step_at), max(label_at)) < ? ORDER BY session_id",
        [cutoff],
    )
    ids = [session_id for (session_id,) in found]
    delete_sessions(transaction, ids)
    for table, time in (("alerts", "created_at"), ("deliveries", "updated_at")):
        transaction.execute(f"DELETE FROM internal.{table} WHERE session_id IS NULL AND {time} < ?", [cutoff])
    return ids


def detach(transaction: Transaction, step_id: str, new_id: str, stamp: Callable[[], int]) -> list[str]:
    """Both halves are written anew, so that no chain of exchanges crosses from one to the other."""
    old_id = reading.session_of_step(transaction, step_id)
    if reading.session_exists(transaction, new_id):
        raise ConflictError(f"There is already a session {new_id!r}.")
    stored = reading.stored_steps(transaction, old_id)
    steps = [step for _, step in stored]
    agents = _family(steps, step_id)
    moved = _steps_of(steps, agents)
    if len(moved) == len(steps):
        raise InputError("This agent started the whole session, so there is nothing to detach it from.")
    split = {step.id: step for step in _split(steps, moved, new_id)}
    batch = Batch(Packer())
    _rewrite(transaction, batch, old_id, {step.id: (seq, split[step.id]) for seq, step in stored})
    _move_rest(transaction, batch, old_id, new_id, {"step_id": moved, "agent_id": set(agents)})
    old = reading.session(transaction, old_id)
    created_at = min(split[moved_id].started_at for moved_id in moved)
    batch.add(stamp(), SessionRecord(id=new_id, created_at=created_at, owner=old.owner))
    delete_sessions(transaction, [old_id], STEP_TABLES)
    batch.store(transaction)
    return agents


def _family(steps: list[StepRecord], step_id: str) -> list[str]:
    """The step's agent, then all that descend from it."""
    agent_of = {step.id: step.agent_id for step in steps}
    if (root := agent_of[step_id]) is None:
        raise InputError("This step belongs to no agent, so it cannot be detached.")
    family = [root]
    for agent in family:
        for step in steps:
            if agent_of.get(step.parent_step_id or "") == agent and step.agent_id not in (None, *family):
                family.append(str(step.agent_id))
    return family


def _steps_of(steps: list[StepRecord], agents: list[str]) -> set[str]:
    """The agents' own steps, and the MCP and tool steps that answered their calls."""
    own = {step.id for step in steps if step.agent_id in agents}
    answering = [step for step in steps if step.agent_id is None and step.results]
    return own | {step.id for step in answering if all(result.step_id in own for result in step.results)}


def _split(steps: list[StepRecord], moved: set[str], new_id: str) -> Iterable[StepRecord]:
    """A result stays with its call, and links between the halves are cut. The new session counts from 0."""
    step_ranks = _ranks(step.step_index for step in steps if step.id in moved)
    turn_ranks = _ranks(step.turn_index for step in steps if step.id in moved)
    crossing = [r for step in steps for r in step.results if (r.step_id in moved) != (step.id in moved)]
    for step in steps:
        kept = [result for result in step.results if (result.step_id in moved) == (step.id in moved)]
        changes: dict[str, Any] = {"results": (*kept, *[r for r in crossing if r.step_id == step.id])}
        for link in ("parent_step_id", "previous_step_id"):
            if (target := getattr(step, link)) and (target in moved) != (step.id in moved):
                changes[link] = None
                if step.previous_step_id not in moved or step.id not in moved:
                    changes |= {"linked_by": None, "link_inferred": False}
        if step.id in moved:
            changes["session_id"] = new_id
            changes["step_index"] = step_ranks.get(step.step_index)
            changes["turn_index"] = turn_ranks.get(step.turn_index)
        yield replace(step, **changes)


def _ranks(indexes: Iterable[int | None]) -> dict[int | None, int]:
    return {index: rank for rank, index in enumerate(sorted({i for i in indexes if i is not None}))}


def _rewrite(
    transaction: Transaction, batch: Batch, session_id: str, steps: dict[str, tuple[int, StepRecord]]
) -> None:
    """One exchange at a time is held uncompressed."""
    for step_id, exchange in reading.stored_exchanges(transaction, session_id):
        if entry := steps.pop(step_id, None):
            batch.add(entry[0], replace(entry[1], exchange=exchange))
    for seq, step in steps.values():
        batch.add(seq, step)


def _move_rest(
    transaction: Transaction, batch: Batch, old_id: str, new_id: str, moved: dict[str, set[str]]
) -> None:
    for table, column in (("releases", "step_id"), ("approvals", "step_id"), ("agent_names", "agent_id")):
        keys = list(moved[column])
        for seq, record in transaction.execute(
            f"DELETE FROM internal.{table} WHERE session_id = ? AND {column} IN ({placeholders(keys)})"
            " RETURNING seq, record",
            [old_id, *keys],
        ):
            batch.add(seq, replace(decode_record(record), session_id=new_id))
