"""From the private tables back to records."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from steptape.tracer.errors import InputError, NotFoundError
from steptape.tracer.records import (
    AlertRecord,
    ApprovalRecord,
    CallRecord,
    DeliveryRecord,
    Exchange,
    ExperimentRecord,
    ReleaseRecord,
    ResultRecord,
    ScoreRecord,
    SessionRecord,
    StepRecord,
)
from steptape.tracer.step_list import StepList
from steptape.tracer.store.base import Dialect, Progress, Spend, SpendScope, StoredLink
from steptape.tracer.store.chains import Unpacker, decode_exchange, unpack
from steptape.tracer.store.database import Row, Transaction, appended_after, bindable, placeholders
from steptape.tracer.store.selection import MASKED_MATCHES, Selection
from steptape.tracer.store.tables import CALL_FIELDS, RESULT_FIELDS, STEP_FIELDS, decode_record

MAX_LINKS = 4000
_PLACE = "session_id, turn_index, step_index, parent_step_id"
_KEYS_A_READ = 5000
_SPEND_CONDITIONS = {
    "turn_index": "turn_index = ?",
    "user_id": "user_id = ?",
    "tag": "? = ANY(tags)",
    "key_hash": "key_hash = ?",
    "experiment": "experiment = ?",
    "since": "started_at >= ?",
    "recorded_before": "seq < ? * 1e9::FLOAT8",
}
_SUMS = """
count(*) FILTER (WHERE charged),
sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0)) FILTER (WHERE NOT replayed AND NOT imported),
sum(cost_usd) FILTER (WHERE NOT replayed AND NOT imported)
"""
REQUESTED_MODEL = "coalesce(requested_model, model)"
# A session has its labels from its start, and its first step only once the model has answered.
_BEGUN = """(
    SELECT session_id AS id, started_at FROM internal.steps WHERE kind <> 'other'
    UNION ALL SELECT session_id, created_at FROM internal.labels
    UNION ALL SELECT session_id, started_at FROM internal.live_starts
) begun"""
_LAST = {
    "last": "true",
    "last-recording": "NOT EXISTS"
    " (SELECT 1 FROM internal.labels l WHERE l.session_id = begun.id AND l.replay_of IS NOT NULL)",
}


def records(transaction: Transaction, source: str, where: str, parameters: Row = ()) -> list[Any]:
    sql = f"SELECT record FROM internal.{source} WHERE {where} ORDER BY seq"
    return [decode_record(record) for (record,) in transaction.execute(sql, parameters)]


def session_exists(transaction: Transaction, session_id: str) -> bool:
    return any(
        transaction.execute(f"SELECT 1 FROM internal.{table} WHERE session_id = ? LIMIT 1", [session_id])
        for table in ("labels", "steps", "live_starts")
    )


def no_session(reference: str) -> NotFoundError:
    return NotFoundError(f"There is no session {reference!r}. `steptape sessions` lists them.")


def resolve_session(transaction: Transaction, reference: str) -> str:
    if session_exists(transaction, reference):
        return reference
    if reference in _LAST:
        sql = f"SELECT id FROM {_BEGUN} WHERE {_LAST[reference]} GROUP BY id"
        if found := transaction.execute(f"{sql} ORDER BY min(started_at) DESC, id LIMIT 1"):
            return str(found[0][0])
        raise NotFoundError("No session has been recorded yet.")
    if match := _complete(transaction, "sessions", _BEGUN, reference):
        return match
    raise no_session(reference)


def _complete(transaction: Transaction, kind: str, source: str, prefix: str) -> str | None:
    sql = f"SELECT DISTINCT id FROM {source} WHERE starts_with(id, ?) ORDER BY id LIMIT 5"
    matches: list[str] = [match for (match,) in transaction.execute(sql, [prefix])] if prefix else []
    if len(matches) > 1 and prefix not in matches:
        raise InputError(f"Several {kind} start with {prefix!r}: {', '.join(matches)}. Give more of the id.")
    return matches[0] if matches else None


def session(transaction: Transaction, session_id: str) -> SessionRecord:
    labels = records(transaction, "labels", "session_id = ?", [session_id])
    uses = [(label.created_at, list(label.tags)) for label in labels]
    for table in ("steps", "live_starts"):
        sql = f"SELECT min(started_at), tags FROM internal.{table} WHERE session_id = ? GROUP BY tags"
        uses += [(used_at, tags or []) for used_at, tags in transaction.execute(sql, [session_id])]
    if not uses:
        raise no_session(session_id)
    fields = {k: v for label in labels for k, v in asdict(label).items() if v is not None}
    fields["created_at"] = min([label.created_at for label in labels] or [used_at for used_at, _ in uses])
    fields["tags"] = tuple(dict.fromkeys(tag for _, tags in sorted(uses) for tag in tags))
    fields["id"] = session_id
    return SessionRecord(**fields)


def stored_steps(transaction: Transaction, session_id: str) -> list[tuple[int, StepRecord]]:
    """As they were appended, each with its seq, but without exchanges."""
    return _stored_steps(transaction, [session_id])


def _among(session_ids: Sequence[str]) -> str:
    return f"session_id IN ({placeholders(session_ids)})"


def _stored_steps(transaction: Transaction, ids: Sequence[str]) -> list[tuple[int, StepRecord]]:
    calls = _by_step(transaction, ids, "calls", "step_id", "position", CALL_FIELDS)
    results = _by_step(transaction, ids, "results", "shown_by", "ordinal", RESULT_FIELDS)
    columns = ", ".join(("session_id", "seq", "record", "tags", *STEP_FIELDS))
    sql = f"SELECT {columns} FROM internal.steps WHERE {_among(ids)}"
    found = []
    for session_id, seq, record, tags, *values in transaction.execute(sql, ids):
        fields = dict(zip(STEP_FIELDS, values, strict=True))
        fields |= {"session_id": session_id, "tags": tuple(tags or ())}  # An adoption changes only columns.
        fields["calls"] = tuple(CallRecord(**call) for call in calls[fields["id"]])
        fields["results"] = tuple(ResultRecord(**result) for result in results[fields["id"]])
        found.append((seq, replace(decode_record(record), **fields)))
    return sorted(found, key=lambda entry: (entry[1].started_at, entry[0]))


def _by_step(
    transaction: Transaction, ids: Sequence[str], table: str, step: str, order: str, fields: Sequence[str]
) -> defaultdict[str, list[dict[str, Any]]]:
    sql = f"SELECT {step}, {', '.join(fields)} FROM internal.{table} WHERE {_among(ids)} ORDER BY {order}"
    grouped = defaultdict(list)
    for step_id, *values in transaction.execute(sql, ids):
        grouped[step_id].append(dict(zip(fields, values, strict=True)))
    return grouped


def stored_exchanges(transaction: Transaction, session_id: str) -> Iterator[tuple[str, Exchange]]:
    sql = "SELECT step_id, depth, data FROM internal.exchanges WHERE session_id = ? ORDER BY chain, depth"
    for step_id, plain in unpack(transaction.execute(sql, [session_id])):
        yield step_id, decode_exchange(plain)


def steps(transaction: Transaction, session_id: str, with_exchanges: bool) -> Sequence[StepRecord]:
    [found] = steps_of_each(transaction, [session_id], with_exchanges)
    if not found and not session_exists(transaction, session_id):
        raise no_session(session_id)
    return found


def steps_of_each(
    transaction: Transaction, ids: Sequence[str], with_exchanges: bool
) -> Iterator[Sequence[StepRecord]]:
    """It reads all now, and unpacks one exchange at a time, which needs the transaction no longer."""
    among, stored = _among(ids), defaultdict(list)
    releases = {it.step_id: it for it in records(transaction, "releases", among, ids)}
    names = {(it.session_id, it.agent_id): it.name for it in records(transaction, "agent_names", among, ids)}
    for _, step in _stored_steps(transaction, ids):
        named = replace(step, agent=names.get((step.session_id, step.agent_id), step.agent))
        stored[step.session_id].append(_released(named, releases.get(step.id)))
    if not with_exchanges:
        return (stored[session_id] for session_id in bindable(ids))
    unpackers = _unpackers(transaction, among, ids)

    def complete(unpacker: Unpacker, step: StepRecord) -> StepRecord:
        return replace(step, exchange=_released_exchange(unpacker.exchange(step.id), releases.get(step.id)))

    return (StepList(stored[it], partial(complete, unpackers[it])) for it in bindable(ids))


def _unpackers(transaction: Transaction, where: str, parameters: Row) -> defaultdict[str, Unpacker]:
    """By session. Sorting the frames here spares the database a copy of them."""
    sql = f"SELECT chain, depth, session_id, step_id, data FROM internal.exchanges WHERE {where}"
    found: defaultdict[str, Unpacker] = defaultdict(Unpacker)
    for chain, _, session_id, step_id, data in sorted(transaction.execute(sql, parameters)):
        found[session_id].add(step_id, chain, data)
    return found


def scores(transaction: Transaction, session_id: str) -> list[ScoreRecord]:
    return records(transaction, "scores", "session_id = ?", [session_id])


def experiments(
    transaction: Transaction, offset: int, limit: int, only: str | None
) -> list[ExperimentRecord]:
    found = transaction.execute(
        "SELECT record FROM internal.experiments WHERE id = coalesce(?, id)"
        f" ORDER BY seq DESC LIMIT {limit:d} OFFSET {offset:d}",
        [only],
    )
    return [decode_record(record) for (record,) in found]


def _released(step: StepRecord, release: ReleaseRecord | None) -> StepRecord:
    if release is None:
        if step.held_until is None or step.held_until > time.time():
            return step
        calls = [replace(call, verdict="denied") if call.verdict == "held" else call for call in step.calls]
        return replace(step, calls=tuple(calls))
    calls = [
        call
        if call.source == "provider"
        else replace(call, verdict=release.verdict, reason=release.reason or call.reason)
        for call in step.calls
    ]
    return replace(step, calls=tuple(calls), refusal=release.refusal, held_until=None)


def _released_exchange(stored: Exchange | None, release: ReleaseRecord | None) -> Exchange | None:
    if stored is None or release is None:
        return stored
    return replace(stored, delivered=release.delivered, withheld=release.withheld)


def session_of_step(transaction: Transaction, step_id: str) -> str:
    if found := transaction.execute("SELECT session_id FROM internal.steps WHERE id = ?", [step_id]):
        return str(found[0][0])
    raise NotFoundError(f"There is no step {step_id!r}.")


def exchange(transaction: Transaction, step_id: str) -> Exchange | None:
    key = [session_of_step(transaction, step_id), step_id]
    sql = "SELECT chain, depth FROM internal.exchanges WHERE session_id = ? AND step_id = ?"
    if not (place := transaction.execute(sql, key)):
        return None
    unpackers = _unpackers(transaction, "session_id = ? AND chain = ? AND depth <= ?", [key[0], *place[0]])
    releases = records(transaction, "releases", "session_id = ? AND step_id = ?", key)
    return _released_exchange(unpackers[key[0]].exchange(step_id), releases[-1] if releases else None)


def links(transaction: Transaction, keys: Sequence[int]) -> list[StoredLink]:
    hits = transaction.execute(
        f"SELECT key, seq, session_id FROM internal.links WHERE key IN ({_integers(keys)})"
        f" ORDER BY seq DESC LIMIT {MAX_LINKS}"
    )
    if not hits:
        return []
    found = transaction.execute(
        f"SELECT seq, session_id, id, query, record, {_PLACE} FROM internal.steps"
        f" WHERE seq IN ({_integers([seq for _, seq, _ in hits])})"
    )
    continued = _continued(transaction, found)
    stored: dict[tuple[int, str], tuple[Any, ...]] = {
        (seq, session_id): (decode_record(record).link, query, step_id in continued, *place)
        for seq, session_id, step_id, query, record, *place in found
    }
    return [StoredLink(key, *stored[seq, session_id]) for key, seq, session_id in hits]


def _continued(transaction: Transaction, found: list[Any]) -> set[str]:
    sessions = list({row[1] for row in found})
    sql = f"SELECT previous_step_id FROM internal.steps WHERE session_id IN ({placeholders(sessions)})"
    return {step_id for (step_id,) in transaction.execute(sql, sessions)}


def _integers(values: Sequence[int]) -> str:
    return ", ".join(f"{value:d}" for value in set(values)) or "NULL"


def spend(transaction: Transaction, scope: SpendScope) -> Spend:
    given = {
        sql: value for name, sql in _SPEND_CONDITIONS.items() if (value := getattr(scope, name)) is not None
    }
    conditions, parameters = list(given), list(given.values())
    if scope.is_loose:
        conditions.append("charged")
        conditions += [f"{name} IS NULL" for name in ("user_id", "key_hash") if not getattr(scope, name)]
    if sessions := [*filter(None, [scope.session_id]), *scope.other_sessions]:
        conditions.append(_among(sessions))
    elif not scope.experiment:
        conditions.append("experiment IS NULL")
    steps, parameters = f"internal.steps WHERE {' AND '.join(conditions)}", parameters + sessions
    if scope.only:
        sums, _ = _selected_groups(transaction, scope.only, steps, parameters)
    else:
        sums = transaction.execute(f"SELECT {_SUMS} FROM {steps}", parameters)
    return _total(sums)


def spend_by(transaction: Transaction, per: str, only: Selection, since: float) -> dict[str, Spend]:
    subject = {"user": "user_id", "tag": "tags", "key": "key_hash"}[per]
    steps = f"internal.steps WHERE started_at >= ? AND {subject} IS NOT NULL AND experiment IS NULL"
    groups, unmasked = _selected_groups(transaction, only, steps, [since], subject)
    sums, own_tag = defaultdict(list), Selection(tag=only.tag)
    for *figures, names in groups:
        if per != "tag":
            sums[names].append(figures)
            continue
        for tag in set(names):
            if own_tag.takes(None, [tag], None, unmasked):
                sums[tag].append(figures)
    return {name: _total(rows) for name, rows in sums.items() if name}


def _total(sums: list[Any]) -> Spend:
    step_count, tokens, cost = (sum(row[column] or 0 for row in sums) for column in range(3))
    return Spend(step_count, int(tokens), float(cost))


def _selected_groups(
    transaction: Transaction, only: Selection, steps: str, parameters: list[Any], also_by: str = "NULL::TEXT"
) -> tuple[list[Any], frozenset[str]]:
    """The databases sum by name, and Python applies the globs: each folds letter case in its own way.

    Gives each group's sums and its `also_by`, and the masked names that are known to match.
    """
    named = ((only.user, "user_id"), (only.tag, "tags"), (only.model, REQUESTED_MODEL))
    columns = ", ".join(column if glob else "NULL::TEXT" for glob, column in named)
    sql = f"SELECT {columns}, {_SUMS}, {also_by} FROM {steps} GROUP BY 1, 2, 3, 7"
    groups = transaction.execute(sql, parameters)
    unmasked = masked_matches(
        transaction, [key for user, tags, *_ in groups for key in only.masked_keys(user, tags or ())]
    )
    taken = [rest for user, tags, model, *rest in groups if only.takes(user, tags or (), model, unmasked)]
    return taken, unmasked


def masked_matches(transaction: Transaction, keys: Iterable[str]) -> frozenset[str]:
    prefix, found = f"{MASKED_MATCHES}:", []
    wanted = [prefix + key for key in set(keys)]
    for start in range(0, len(wanted), _KEYS_A_READ):
        some = wanted[start : start + _KEYS_A_READ]
        sql = f"SELECT key FROM internal.facts WHERE key IN ({placeholders(some)})"
        found += transaction.execute(sql, some)
    return frozenset(key.removeprefix(prefix) for (key,) in found)


def progress(transaction: Transaction, session_id: str) -> Progress:
    sql = (
        "SELECT coalesce(max(step_index) + 1, 0), coalesce(max(turn_index) + 1, 0)"
        " FROM internal.steps WHERE session_id = ?"
    )
    return Progress(*transaction.execute(sql, [session_id])[0])


def agent_name(transaction: Transaction, session_id: str, agent_id: str) -> str | None:
    sql = "SELECT agent FROM internal.steps WHERE session_id = ? AND agent_id = ? ORDER BY seq LIMIT 1"
    return next((name for (name,) in transaction.execute(sql, [session_id, agent_id])), None)


def facts(transaction: Transaction, key: str) -> list[bytes]:
    found = transaction.execute("SELECT value FROM internal.facts WHERE key = ? ORDER BY seq", [key])
    return [bytes(value) for (value,) in found]


def find_facts(
    transaction: Transaction, dialect: Dialect, prefix: str, words: Sequence[bytes], since: float
) -> list[tuple[str, bytes]]:
    has_word = " OR ".join([f"strpos({dialect.text('value')}, ?) > 0"] * len(words))
    found = transaction.execute(
        "SELECT key, value FROM internal.facts WHERE key IN (SELECT key FROM internal.facts"
        f" WHERE seq >= ? AND CASE WHEN starts_with(key, ?) THEN {has_word} END) ORDER BY seq",
        [int(since * 1e9), prefix, *[word.decode() for word in words]],
    )
    return [(key, bytes(value)) for key, value in found]


def waiting_keys(transaction: Transaction, session_ids: Sequence[str]) -> list[tuple[str, int]]:
    among = _among(session_ids)
    return transaction.execute(
        f"WITH own AS (SELECT seq, id, previous_step_id, status FROM internal.steps WHERE {among}),"
        " waiting AS (SELECT * FROM own"
        " WHERE NOT EXISTS (SELECT 1 FROM own n WHERE n.previous_step_id = own.id AND n.status = 'ok'))"
        f" SELECT session_id, key FROM internal.links WHERE {among} AND seq IN (SELECT seq FROM waiting"
        " UNION SELECT own.seq FROM own JOIN waiting ON waiting.previous_step_id = own.id)",
        [*session_ids, *session_ids],
    )


def waiting_links(transaction: Transaction, since: float, limit: int) -> list[StoredLink]:
    # The bounds on `k` and `n` only let their scans skip old rows.
    found = transaction.execute(
        f"SELECT query, record, {_PLACE} FROM internal.steps s WHERE kind = 'model' AND started_at >= ?"
        " AND EXISTS (SELECT 1 FROM internal.links k"
        f" WHERE {appended_after(since)} AND k.session_id = s.session_id AND k.seq = s.seq)"
        " AND NOT EXISTS (SELECT 1 FROM internal.steps n"
        f" WHERE {appended_after(since)} AND n.session_id = s.session_id AND n.previous_step_id = s.id)"
        " ORDER BY started_at DESC, seq DESC LIMIT ?",
        [since, limit],
    )
    stored = [(query, decode_record(record), place) for query, record, *place in found]
    return [StoredLink(step.link_keys[0], step.link, query, False, *place) for query, step, place in stored]


def approval(transaction: Transaction, reference: str) -> ApprovalRecord:
    approval_id = _complete(transaction, "approvals", "internal.approvals", reference)
    if approval_id is None:
        raise NotFoundError(f"There is no approval {reference!r}. `steptape approvals` lists them.")
    return _aged(records(transaction, "approvals", "id = ?", [approval_id])[-1])


def approvals(transaction: Transaction, pending: bool) -> list[ApprovalRecord]:
    undecided = map(_aged, records(transaction, "last_approvals", "status IN ('pending', 'expired')"))
    wanted = [record for record in undecided if (record.status == "pending") == pending]
    return sorted(wanted, key=lambda record: record.created_at)


def _aged(record: ApprovalRecord) -> ApprovalRecord:
    expired = record.status == "pending" and record.expires_at <= time.time()
    return replace(record, status="expired") if expired else record


def undelivered_alerts(transaction: Transaction) -> list[tuple[AlertRecord, DeliveryRecord]]:
    found = transaction.execute(
        "SELECT a.record, d.record FROM internal.last_deliveries d"
        " JOIN internal.alerts a ON a.id = d.alert_id WHERE d.state = 'pending' ORDER BY a.seq, d.target"
    )
    return [(decode_record(alert), decode_record(delivery)) for alert, delivery in found]
