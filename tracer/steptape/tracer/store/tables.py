"""From records to the rows of the private tables."""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from steptape.tracer.conversation import Usage
from steptape.tracer.jsontext import whole_characters
from steptape.tracer.records import (
    AdoptionRecord,
    AgentNameRecord,
    AlertRecord,
    ApprovalRecord,
    DeliveryRecord,
    Exchange,
    ExperimentRecord,
    FactRecord,
    ProblemStatusRecord,
    Record,
    ReleaseRecord,
    ScoreRecord,
    SessionRecord,
    StartRecord,
    StepRecord,
    TrialRecord,
)
from steptape.tracer.store import backlog, changes, word_index
from steptape.tracer.store.chains import Packer
from steptape.tracer.store.database import Row, Transaction, storable, text_list
from steptape.tracer.store.old_costs import is_at_list_price


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


STEP_FIELDS = _names(
    "id kind status started_at step_index turn_index agent_id agent parent_step_id previous_step_id linked_by"
    " link_inferred api upstream model query new_input text reasoning http_status error refusal latency_ms"
    " first_token_ms cost_usd charged replayed trimmed_tokens prompt_hash skill user_id key_hash held_until"
    " imported user_inherited cost_source experiment stable_prompt_hash"
)
CALL_FIELDS = _names("call_id name arguments source server inferred verdict reason is_final")
RESULT_FIELDS = _names("step_id position text is_error latency_ms exact server denied")
_TOKENS = _names("input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens")
_CONTEXT = _names("system_tokens tool_definition_tokens history_tokens tool_result_tokens")

COLUMNS = {
    "steps": (
        *STEP_FIELDS,
        *_TOKENS,
        "usage_estimated",
        *_CONTEXT,
        *_names("call_count open_calls tags requested_model record"),
    ),
    "calls": ("step_id", "position", *CALL_FIELDS),
    "results": ("shown_by", "ordinal", *RESULT_FIELDS),
    "exchanges": _names("step_id chain depth data"),
    "links": ("key",),
    "releases": _names("step_id verdict reason refusal record"),
    "labels": _names("created_at name user_id tags replay_of forked_at owner experiment record"),
    "agent_names": _names("agent_id name record"),
    "alerts": _names("id created_at kind rule message link record"),
    "deliveries": _names("alert_id target state attempts updated_at error record"),
    "approvals": _names(
        "id step_id position tool_name tool_args rule created_at expires_at status decided_at decided_by"
        " reason record"
    ),
    "scores": _names("id step_id name value comment source created_at record"),
    "problem_statuses": _names("problem_id status created_at"),
    "experiments": _names("id created_at record"),
    "trials": _names("experiment_id outcome record"),
    "facts": ("key", "value"),
    "adoptions": _names("step_id from_session_id turn_index user_id tags"),
}
"""Of each table that holds records, after `session_id` and `seq`."""

STEP_TABLES = ("steps", "calls", "results", "exchanges", "links")
TOTALLED = ("steps", "labels", "releases")
"""A row in one of these changes its session's totals."""

_TABLE_OF: dict[type, str] = {
    ReleaseRecord: "releases",
    SessionRecord: "labels",
    AgentNameRecord: "agent_names",
    AlertRecord: "alerts",
    DeliveryRecord: "deliveries",
    ApprovalRecord: "approvals",
    ScoreRecord: "scores",
    ProblemStatusRecord: "problem_statuses",
    ExperimentRecord: "experiments",
    TrialRecord: "trials",
    FactRecord: "facts",
    AdoptionRecord: "adoptions",
}

_encode = msgspec.msgpack.Encoder().encode
decode_record: Callable[[bytes | memoryview], Any] = msgspec.msgpack.Decoder(Record).decode
_step_fields = attrgetter(*STEP_FIELDS)
_call_fields = attrgetter(*CALL_FIELDS)
_result_fields = attrgetter(*RESULT_FIELDS)
_usage_fields = attrgetter(*_TOKENS, "estimated")
_KEPT_ELSEWHERE: dict[str, Any] = {
    field.name: field.default
    for field in msgspec.structs.fields(StepRecord)
    if not field.required and field.name in (*STEP_FIELDS, "tags", "calls", "results", "exchange")
}


def encode_record(record: Record) -> bytes:
    try:
        return _encode(record)
    except UnicodeEncodeError:
        return _encode(_without_surrogates(msgspec.to_builtins(record, builtin_types=[bytes])))


def _without_surrogates(value: Any) -> Any:
    match value:
        case str():
            return whole_characters(value)
        case dict():
            return {key: _without_surrogates(item) for key, item in value.items()}
        case list() | tuple():
            return [_without_surrogates(item) for item in value]
    return value


def session_of(record: Record) -> str | None:
    return record.id if isinstance(record, SessionRecord) else record.session_id


def all_columns(table: str) -> tuple[str, ...]:
    return ("session_id", "seq", *COLUMNS[table])


class Batch:
    """Rows on their way into the tables."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        self._starts: list[tuple[str, float]] = []
        """The session and start of each step."""
        self._recounted: set[str] = set()
        """The sessions whose earlier steps now count under another name, or with another score."""

    def add(self, seq: int, record: Record) -> None:
        if isinstance(record, StepRecord):
            self._add_step(seq, record)
        elif not isinstance(record, StartRecord):  # A start does not outlive its process: see `Starts`.
            table = _TABLE_OF[type(record)]
            self._rows[table].append((session_of(record), seq, *[_cell(record, c) for c in COLUMNS[table]]))
            if _recounts(record):
                self._recounted.add(self._rows[table][-1][0])

    def store(self, transaction: Transaction) -> None:
        for table, rows in self._rows.items():
            transaction.insert(table, all_columns(table), map(storable, rows))
        backlog.add(transaction, {table: [row[1] for row in rows] for table, rows in self._rows.items()})
        self._note_changes(transaction)

    def _note_changes(self, transaction: Transaction) -> None:
        sessions: dict[str, int] = {}
        for table in TOTALLED:
            for row in self._rows.get(table, ()):
                if row[1] < sessions.get(row[0], word_index.END):
                    sessions[row[0]] = row[1]
        moments = [started_at for _, started_at in self._starts]
        changes.note(transaction, sessions, set(map(changes.hour_of, moments)))
        changes.note_late_steps(transaction, self._starts)
        changes.note_hours_of(transaction, self._recounted)
        if seqs := [row[1] for row in self._rows.get("steps", ())]:
            word_index.forget(transaction, min(seqs), max(seqs))

    def _add_step(self, seq: int, step: StepRecord) -> None:
        key, rows = (step.session_id, seq), self._rows
        rows["steps"].append((*key, *_step_row(step)))
        self._starts.append((step.session_id, step.started_at))
        for position, call in enumerate(step.calls):
            rows["calls"].append((*key, step.id, position, *_call_fields(call)))
        for ordinal, result in enumerate(step.results):
            rows["results"].append((*key, step.id, ordinal, *_result_fields(result)))
        if step.link is not None and step.link_keys:
            rows["links"] += [(*key, link_key) for link_key in set(step.link_keys)]
        if step.exchange is not None:
            rows["exchanges"].append((*key, step.id, *self._packer.pack(step, seq)))


def _recounts(record: Record) -> bool:
    if isinstance(record, SessionRecord):
        return record.experiment is not None or record.replay_of is not None
    return isinstance(record, AgentNameRecord | ScoreRecord)


def _step_row(step: StepRecord) -> Row:
    if step.cost_source is None and is_at_list_price(step):  # From an earlier version's journal or tape.
        step = replace(step, cost_source="list")
    return (
        *_step_fields(step),
        *_usage_fields(step.usage or Usage()),
        *(astuple(step.context) if step.context else [None] * len(_CONTEXT)),
        len(step.calls),
        _open_calls(step),
        text_list(tags_of(step)),
        step.requested_model,
        _encode(replace(step, **_KEPT_ELSEWHERE)),
    )


def tags_of(step: StepRecord) -> tuple[str, ...]:
    return step.tags or header_tags(step.exchange)


def header_tags(exchange: Exchange | None) -> tuple[str, ...]:
    """Version 1 kept a step's tags only here, both in its tables and in a journal that it left."""
    if not (header := exchange and dict(exchange.headers).get("x-steptape-tags")):
        return ()
    text = header.encode("latin-1", "replace").decode(errors="replace")
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _open_calls(step: StepRecord) -> int:
    """Those that the app has yet to answer when the step ends, with the one that started its agent."""
    answered = {result.position for result in step.results if result.step_id == step.id}
    return step.caller_waits + len(set(step.awaited_calls()) - answered)


def _cell(record: Record, column: str) -> Any:
    value = _encode(record) if column == "record" else getattr(record, column)
    return text_list(value) if isinstance(value, tuple) else value
