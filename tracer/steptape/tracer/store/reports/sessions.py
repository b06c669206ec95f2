"""The session list. A page's ids come from a few narrow columns, and only those sessions are totalled."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from steptape.tracer.store.base import Store
from steptape.tracer.store.database import appended_after
from steptape.tracer.store.reports import scores, search
from steptape.tracer.store.reports.fetching import PREVIEW_LENGTH, Period, column, epoch, fetch
from steptape.tracer.store.views import LISTED_EARLY, TAG_LISTS, sessions_among

STATUSES = ("running", "held", "done", "error", "stopped", "abandoned")
MAX_CHOICES = 200
_ROWS_A_READ = 2000

ANY_EXPERIMENT = "any"

_TOTALS = {
    "started": "min(started_at)",
    "steps": "count(DISTINCT step_index)",
    "tools": "sum(call_count)",
    "tokens": "sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0))",
    "cost": "sum(cost_usd)",
    "duration": "max(started_at + coalesce(latency_ms, 0) / 1000) - min(started_at)",
}
SORTS = (*_TOTALS, "score")

RANGES = ("cost", "steps", "duration", "score")
"""What a query can bound. The first three are in USD, steps and seconds."""

# Each flag, with the tables that can raise it and their conditions.
_FLAGS = {
    "error": {"results": "is_error AND NOT denied", "steps": "status = 'error'"},
    "loop": {"steps": "refusal = 'loop'", "alerts": "kind = 'loop'"},
    "budget": {"steps": "refusal = 'budget'", "alerts": "kind = 'budget_exceeded'"},
    "denied": {"results": "denied", "calls": "verdict = 'denied'", "releases": "verdict = 'denied'"},
}
FLAGS = tuple(_FLAGS)
_FLAGGED = [
    f"SELECT session_id, '{flag}' AS flag FROM internal.{table} WHERE {condition}"
    for flag, sources in _FLAGS.items()
    for table, condition in sources.items()
]

_FILTERS = {
    "flag": f"SELECT session_id FROM ({' UNION ALL '.join(_FLAGGED)}) flags WHERE flag = ?",
    "model": "SELECT session_id FROM internal.steps WHERE model = ?",
    "tool": "SELECT session_id FROM internal.calls WHERE name = ?",
    "status": "SELECT id FROM sessions WHERE status = ?",
    "user": "SELECT session_id FROM internal.steps WHERE user_id = ?"
    " UNION ALL SELECT session_id FROM internal.labels WHERE user_id = ?"
    " UNION ALL SELECT session_id FROM internal.live_starts WHERE user_id = ?",
    "tag": f"SELECT session_id FROM {TAG_LISTS} WHERE ? = ANY(tags)",
    "agent": "SELECT session_id FROM internal.steps WHERE agent = ?"
    " UNION ALL SELECT session_id FROM internal.agent_names WHERE name = ?",
    "skill": "SELECT session_id FROM internal.steps WHERE skill = ?",
    "prompt": "SELECT session_id FROM internal.step_prompts WHERE prompt_id = ?",
    "problem": "SELECT session_id FROM internal.occurrences WHERE problem_id = ?",
    "score": "SELECT session_id FROM internal.scores WHERE name = ?",
}
FILTERS = tuple(_FILTERS)
_SCORED = "SELECT session_id, value AS score FROM internal.session_scores WHERE name = ?"

_CHOICES = {
    "model": "SELECT model AS value FROM internal.steps WHERE kind = 'model'",
    "tool": "SELECT name AS value FROM internal.calls",
    "user": "SELECT user_id AS value FROM internal.steps UNION ALL SELECT user_id FROM internal.labels",
    "agent": "SELECT agent AS value FROM internal.steps UNION ALL SELECT name FROM internal.agent_names",
    "skill": "SELECT skill AS value FROM internal.steps",
    "tag": f"SELECT unnest(tags) AS value FROM (SELECT DISTINCT session_id, tags FROM {TAG_LISTS}) lists",
}


class SessionQuery(Struct, frozen=True, kw_only=True):
    search: str = ""
    filters: dict[str, str] = {}
    """A value for any of `FILTERS`."""
    experiment: str = ""
    """An id, or ANY_EXPERIMENT. Without one, experiments' sessions are left out."""
    score: str = ""
    """The name of the score that bounds and sorting mean."""
    period: Period = Period()
    """In which the session made a step."""
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    """For any of `RANGES`."""
    sort: str = "started"
    descending: bool = True
    offset: int = 0
    limit: int = 50


class SessionRow(Struct, frozen=True, kw_only=True):
    id: str
    status: str
    started_at: float
    ended_at: float
    name: str | None = None
    query: str | None = None
    steps: int = 0
    tool_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    unpriced_steps: int = 0
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    replay_of: str | None = None
    forked_at: int | None = None
    stopped_by: str | None = None
    experiment: str | None = None
    scores_given: int = 0

    @property
    def title(self) -> str:
        origin = self.replay_of and f"{'Replay' if self.forked_at is None else 'Fork'} of {self.replay_of}"
        return self.query or self.name or origin or self.id

    @property
    def tokens(self) -> int | None:
        return None if self.input_tokens is None else self.input_tokens + (self.output_tokens or 0)

    @property
    def duration_ms(self) -> float:
        return (self.ended_at - self.started_at) * 1000


class Traits(Struct, frozen=True):
    session_id: str
    agents: int
    estimated: bool
    flags: list[str]
    """Any of `FLAGS`."""


def find_sessions(store: Store, query: SessionQuery) -> tuple[list[SessionRow], int]:
    """One page, and the number of sessions on all pages."""
    found = _find(store, query, f"LIMIT {query.limit:d} OFFSET {query.offset:d}")
    total = found or (query.offset and _find(store, query, "LIMIT 1"))
    return _rows_of(store, found), total[0][1] if total else 0


def every_session(store: Store, query: SessionQuery) -> Iterator[list[SessionRow]]:
    """All pages, in batches. Sessions that arrive meanwhile shift nothing."""
    found = _find(store, query, "")
    for start in range(0, len(found), _ROWS_A_READ):
        if rows := _rows_of(store, found[start : start + _ROWS_A_READ]):
            yield rows


def _rows_of(store: Store, found: list[list[Any]]) -> list[SessionRow]:
    since_seq = min([seq for *_, seq in found if seq is not None], default=0)
    return session_rows(store, [row[0] for row in found], since_seq)


def _find(store: Store, query: SessionQuery, limit: str) -> list[list[Any]]:
    """Each session's id, the number of all that match, and the `seq` of its first step."""
    narrowings = [
        (_FILTERS[name], [value] * _FILTERS[name].count("?")) for name, value in query.filters.items()
    ]
    narrowings += [search.sessions_with(store.dialect, term) for term in search.terms_of(query.search)]
    in_scope, parameters = _in_scope(query.experiment, "totals.session_id")
    where = [in_scope, *[f"totals.session_id IN ({sql})" for sql, _ in narrowings]]
    parameters += [value for _, values in narrowings for value in values]
    having, score_bounds, join = ["bool_or(kind <> 'other')"], list[str](), ""
    for sign, bounds in ((">=", query.at_least), ("<=", query.at_most)):
        having += [f"{_TOTALS[name]} {sign} {bound!r}" for name, bound in bounds.items() if name != "score"]
        score_bounds += [f"score {sign} '{bounds['score']!r}'::FLOAT8"] if "score" in bounds else []
    if score_bounds or query.sort == "score":
        join = f"LEFT JOIN ({_SCORED}) scored USING (session_id)"
        parameters.insert(0, query.score)
    if query.period != Period():
        having.append(f"bool_or({query.period.holds('started_at')})")
    total = _TOTALS.get(query.sort, _TOTALS["started"])
    direction = f"{'DESC' if query.descending else 'ASC'} NULLS LAST"
    # Yes and no leave many ties, of which the newest come first.
    order = f"score {direction}, value DESC" if query.sort == "score" else f"value {direction}"
    sql = f"""
    SELECT session_id, count(*) OVER (), first_seq FROM (
        SELECT session_id, {total} AS value, min(seq) AS first_seq FROM (
            SELECT session_id, seq, kind, started_at, step_index, call_count, input_tokens, output_tokens,
                cost_usd,
                latency_ms
            FROM internal.steps
            UNION ALL SELECT session_id, NULL, 'early', started_at, NULL, 0, NULL, NULL, NULL, NULL
            FROM {LISTED_EARLY}
        ) s GROUP BY session_id HAVING {" AND ".join(having)}
    ) totals {join} WHERE {" AND ".join(where + score_bounds)}
    ORDER BY {order}, session_id {limit}
    """
    return store.select(sql, parameters).rows


def _in_scope(experiment: str, session_id: str) -> tuple[str, list[str]]:
    """A condition on that column, with its parameters."""
    labelled = f"EXISTS (SELECT 1 FROM internal.labels l WHERE l.session_id = {session_id} AND l.experiment"
    if experiment in ("", ANY_EXPERIMENT):
        return f"{'' if experiment else 'NOT '}{labelled} IS NOT NULL)", []
    return f"{labelled} = ?)", [experiment]


def score_names(store: Store, experiment: str) -> list[str]:
    """Those of the sessions that such a query lists, the commonest first."""
    return scores.names(store, *_in_scope(experiment, "c.session_id"))


def later_fork(store: Store, row: SessionRow) -> str | None:
    """The first fork with steps that was made from the same step of the same session after this one."""
    sql = """
    SELECT session_id FROM internal.labels l WHERE replay_of = ? AND forked_at = ? AND experiment IS NULL
        AND seq > (SELECT min(seq) FROM internal.labels WHERE session_id = ?)
        AND EXISTS (SELECT 1 FROM internal.steps s WHERE s.session_id = l.session_id)
        AND NOT starts_with(coalesce(name, ''), 're-run')
    ORDER BY seq LIMIT 1
    """
    return next(iter(column(store, sql, [row.replay_of, row.forked_at, row.id])), None)


def session_rows(store: Store, ids: Sequence[str], since_seq: int = 0) -> list[SessionRow]:
    """In the order of `ids`. None has a step below `since_seq`, which lets a scan skip old rows."""
    if not ids:
        return []
    sql = f"""
    WITH wanted(id) AS (VALUES {", ".join(["(?)"] * len(ids))})
    SELECT id, name, substr(query, 1, {PREVIEW_LENGTH}) AS query, status, {epoch("started_at")},
        {epoch("ended_at")}, steps, tool_calls, input_tokens, output_tokens, cost_usd, unpriced_steps,
        user_id, tags, replay_of, forked_at, stopped_by, experiment,
        (SELECT count(*) FROM internal.scores c WHERE c.session_id = chosen.id) AS scores_given
    FROM ({sessions_among(store.dialect, "session_id IN (SELECT id FROM wanted)", since_seq)}) chosen
    """
    found = {row.id: row for row in fetch(store, SessionRow, sql, ids)}
    return [found[one] for one in dict.fromkeys(ids) if one in found]


def traits(store: Store, ids: Sequence[str], since: float = 0) -> dict[str, Traits]:
    """What the list shows beside the `sessions` view's columns. None of these began before `since`."""
    chosen = f"{appended_after(since)} AND session_id IN (SELECT id FROM wanted)"
    flags = [f"{flagged} AND {chosen}" for flagged in _FLAGGED]
    sql = f"""
    WITH wanted(id) AS (VALUES {", ".join(["(?)"] * len(ids))})
    SELECT s.*, coalesce(f.flags, ARRAY[]::TEXT[]) AS flags FROM (
        SELECT session_id, count(DISTINCT agent_id) AS agents, bool_or(coalesce(usage_estimated,
            false)) AS estimated
        FROM internal.steps WHERE {chosen} GROUP BY session_id
    ) s LEFT JOIN (
        SELECT session_id, array_agg(flag) AS flags FROM ({" UNION ".join(flags)}) f(session_id, flag)
        GROUP BY session_id
    ) f ON f.session_id = s.session_id
    """
    return {row.session_id: row for row in fetch(store, Traits, sql, ids)}


def choices(store: Store) -> dict[str, list[str]]:
    """The commonest values of each filter that has a menu."""
    return {
        name: sorted(
            column(
                store,
                f"SELECT value FROM ({sql}) v WHERE value IS NOT NULL GROUP BY value"
                f" ORDER BY count(*) DESC, value LIMIT {MAX_CHOICES}",
            )
        )
        for name, sql in _CHOICES.items()
    }
