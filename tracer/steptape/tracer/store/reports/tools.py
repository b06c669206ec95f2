"""Tool calls: totals for each tool, MCP server and skill, and the calls behind them."""

from msgspec import Struct

from steptape.tracer.store.base import Dialect, Store
from steptape.tracer.store.database import appended_after, placeholders
from steptape.tracer.store.reports.fetching import PREVIEW_LENGTH, fetch, percentile
from steptape.tracer.store.views import CALL_STATUS

MAX_ROWS = 500
CALL_STATUSES = ("ok", "error", "denied", "held", "unanswered")

GROUPINGS = {
    "tool": "name",
    "server": "CASE WHEN source = 'mcp' THEN server END",
    "skill": "CASE WHEN source = 'skill' THEN server END",
}


class ToolTotals(Struct, frozen=True):
    name: str
    source: str
    calls: int
    errors: int
    denied: int
    median_ms: float | None
    p95_ms: float | None
    exact: bool | None
    mean_size: float | None
    largest_size: int | None


class SkillTotals(Struct, frozen=True):
    skill: str
    sessions: int
    turns: int
    steps: int
    tokens: int | None
    cost_usd: float | None


class CallRow(Struct, frozen=True):
    session_id: str
    step_id: str
    position: int
    started_at: float
    tool_name: str
    tool_args: str
    tool_result: str | None
    status: str
    latency_ms: float | None
    latency_exact: bool | None


def _calls(dialect: Dialect, since: float) -> str:
    """The `tool_calls` view without its texts, which make it slow on a whole store. Replays are left out."""
    length = "strlen(text)" if dialect.name == "duckdb" else "octet_length(text)"
    recent = appended_after(since)
    # Few steps are replayed, held, or older than their rows, so only those few are joined.
    return f"""
    SELECT c.session_id, c.step_id, c.position, c.name, c.seq, coalesce(a.server, c.server) AS server,
        CASE WHEN a.server IS NOT NULL AND c.source = 'app' THEN 'mcp' ELSE c.source END AS source,
        {CALL_STATUS} AS status, a.latency_ms, a.exact, a.size
    FROM (SELECT * FROM internal.calls WHERE {recent}) c
    LEFT JOIN (
        SELECT id, held_until, replayed OR started_at < {since:f} AS left_out FROM internal.steps
        WHERE {recent} AND (replayed OR started_at < {since:f} OR held_until IS NOT NULL)
    ) s ON s.id = c.step_id
    LEFT JOIN internal.last_releases r ON r.step_id = c.step_id
    LEFT JOIN (
        SELECT step_id, position, bool_or(is_error) AS is_error, bool_or(exact) AS exact,
            bool_or(denied) AS denied, max(server) AS server, max({length}) AS size,
            coalesce(min(CASE WHEN exact THEN latency_ms END), min(latency_ms)) AS latency_ms
        FROM internal.results WHERE {recent} GROUP BY step_id, position
    ) a ON a.step_id = c.step_id AND a.position = c.position
    WHERE s.left_out IS NOT TRUE
    """


def tool_totals(store: Store, since: float, grouping: str) -> list[ToolTotals]:
    sql = f"""
    SELECT {GROUPINGS[grouping]} AS name, max(source) AS source, count(*) AS calls,
        count(*) FILTER (WHERE status = 'error') AS errors,
        count(*) FILTER (WHERE status = 'denied') AS denied,
        {percentile(0.5, "latency_ms")} AS median_ms, {percentile(0.95, "latency_ms")} AS p95_ms,
        bool_and(exact) AS exact, avg(size)::FLOAT8 AS mean_size, max(size) AS largest_size
    FROM ({_calls(store.dialect, since)}) c WHERE {GROUPINGS[grouping]} IS NOT NULL
    GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MAX_ROWS}
    """
    return fetch(store, ToolTotals, sql)


def skill_totals(store: Store, since: float) -> list[SkillTotals]:
    sql = f"""
    SELECT skill, count(DISTINCT session_id) AS sessions, count(*) AS turns, sum(steps)::BIGINT AS steps,
        sum(input_tokens + coalesce(output_tokens, 0))::BIGINT AS tokens, sum(cost_usd) AS cost_usd
    FROM skills WHERE started_at >= to_timestamp(?)
    GROUP BY skill ORDER BY count(*) DESC, skill LIMIT {MAX_ROWS}
    """
    return fetch(store, SkillTotals, sql, [since])


def find_calls(
    store: Store, since: float, grouping: str, name: str, status: str, offset: int, limit: int
) -> tuple[list[CallRow], int]:
    """One page, newest first, and the number of calls on all pages. An empty `status` takes any."""
    sql = f"""
    SELECT session_id, step_id, position, count(*) OVER () FROM ({_calls(store.dialect, since)}) c
    WHERE {GROUPINGS[grouping]} = ? {"AND status = ?" if status else ""}
    ORDER BY seq DESC, step_id, position LIMIT {limit:d} OFFSET {offset:d}
    """
    found = store.select(sql, [name, status] if status else [name]).rows
    if not found:
        return [], 0
    sessions = [row[0] for row in found]
    chosen = f"session_id IN ({placeholders(sessions)})"
    # A list of sessions, unlike a single one, does not reach the results under the `tool_calls` view.
    sql = f"""
    SELECT c.session_id, c.step_id, c.position, s.started_at, c.name AS tool_name, {CALL_STATUS} AS status,
        substr(c.arguments, 1, {PREVIEW_LENGTH}) AS tool_args, a.latency_ms, a.exact AS latency_exact,
        substr(t.text, 1, {PREVIEW_LENGTH}) AS tool_result
    FROM (SELECT * FROM internal.calls WHERE {chosen}) c
    JOIN (SELECT * FROM internal.steps WHERE {chosen}) s ON s.id = c.step_id
    LEFT JOIN internal.last_releases r ON r.step_id = c.step_id
    LEFT JOIN (SELECT * FROM internal.answers WHERE {chosen}) a
        ON a.step_id = c.step_id AND a.position = c.position
    LEFT JOIN (SELECT * FROM internal.results WHERE {chosen}) t
        ON t.session_id = c.session_id AND t.seq = a.seq AND t.ordinal = a.ordinal
    """
    rows = {(row.step_id, row.position): row for row in fetch(store, CallRow, sql, sessions * 4)}
    return [rows[key] for row in found if (key := (row[1], row[2])) in rows], found[0][3]
