"""Tool calls: totals for each tool, MCP server and skill, and the calls behind them."""

from msgspec import Struct

from steptape.tracer.store.base import Dialect, Store
from steptape.tracer.store.database import placeholders
from steptape.tracer.store.reports.fetching import PREVIEW_LENGTH, epoch, fetch, percentile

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


def _calls(dialect: Dialect, sizes: bool) -> str:
    """The `tool_calls` view since a given time, without the texts that make it slow on a whole store."""
    length = "0" if not sizes else "strlen(text)" if dialect.name == "duckdb" else "octet_length(text)"
    return f"""
    SELECT c.session_id, c.step_id, c.position, c.name, s.started_at, coalesce(a.server, c.server) AS server,
        CASE WHEN a.server IS NOT NULL AND c.source = 'app' THEN 'mcp' ELSE c.source END AS source,
        CASE WHEN c.source <> 'provider' AND r.verdict = 'denied' THEN 'denied'
            WHEN r.verdict IS NULL AND c.verdict = 'held' AND s.held_until <= date_part('epoch',
                now()) THEN 'denied'
            WHEN r.verdict IS NULL AND c.verdict <> 'allowed' THEN c.verdict
            WHEN a.step_id IS NULL THEN 'unanswered' WHEN a.is_error THEN 'error' ELSE 'ok' END AS status,
        a.latency_ms, a.exact, a.size
    FROM internal.calls c
    JOIN internal.steps s ON s.id = c.step_id AND s.started_at >= ? AND NOT s.replayed
    LEFT JOIN internal.last_releases r ON r.step_id = c.step_id
    LEFT JOIN (
        SELECT step_id, position, bool_or(is_error) AS is_error, bool_or(exact) AS exact, max(server)
            AS server,
            coalesce(min(CASE WHEN exact THEN latency_ms END), min(latency_ms)) AS latency_ms,
                max({length}) AS size
        FROM internal.results WHERE seq >= ? GROUP BY step_id, position
    ) a ON a.step_id = c.step_id AND a.position = c.position
    """


def _from(since: float) -> list[float]:
    """A result is appended after its call began, give or take the difference between two proxies' clocks."""
    return [since, int(max(since - 3600, 0) * 1e9)]


def tool_totals(store: Store, since: float, grouping: str) -> list[ToolTotals]:
    sql = f"""
    SELECT {GROUPINGS[grouping]} AS name, max(source) AS source, count(*) AS calls,
        count(*) FILTER (WHERE status = 'error') AS errors, count(*) FILTER (WHERE status = 'denied')
            AS denied,
        {percentile(0.5, "latency_ms")} AS median_ms, {percentile(0.95, "latency_ms")} AS p95_ms,
        bool_and(exact) AS exact, avg(size)::FLOAT8 AS mean_size, max(size) AS largest_size
    FROM ({_calls(store.dialect, sizes=True)}) c WHERE {GROUPINGS[grouping]} IS NOT NULL
    GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MAX_ROWS}
    """
    return fetch(store, ToolTotals, sql, _from(since))


def skill_totals(store: Store, since: float) -> list[SkillTotals]:
    sql = f"""
    SELECT skill, count(DISTINCT session_id) AS sessions, count(*) AS turns, sum(steps)::BIGINT AS steps,
        sum(input_tokens + coalesce(output_tokens, 0))::BIGINT AS tokens, sum(cost_usd) AS cost_usd
    FROM skills WHERE started_at >= to_timestamp(?) GROUP BY skill ORDER BY count(*) DESC,
        skill LIMIT {MAX_ROWS}
    """
    return fetch(store, SkillTotals, sql, [since])


def find_calls(
    store: Store, since: float, grouping: str, name: str, status: str, offset: int, limit: int
) -> tuple[list[CallRow], int]:
    """One page, newest first, and the number of calls on all pages. An empty `status` takes any."""
    sql = f"""
    SELECT session_id, step_id, position, count(*) OVER () FROM ({_calls(store.dialect, sizes=False)}) c
    WHERE {GROUPINGS[grouping]} = ? AND ? IN ('', status)
    ORDER BY started_at DESC, step_id, position LIMIT {limit:d} OFFSET {offset:d}
    """
    found = store.select(sql, [*_from(since), name, status]).rows
    if not found:
        return [], 0
    sessions, steps = ([row[index] for row in found] for index in (0, 1))
    sql = f"""
    SELECT session_id, step_id, position, {epoch("started_at")}, tool_name, status, latency_ms, latency_exact,
        substr(tool_args, 1, {PREVIEW_LENGTH}) AS tool_args, substr(tool_result, 1, {PREVIEW_LENGTH})
            AS tool_result
    FROM tool_calls WHERE session_id IN ({placeholders(sessions)}) AND step_id IN ({placeholders(steps)})
    """
    rows = {(row.step_id, row.position): row for row in fetch(store, CallRow, sql, [*sessions, *steps])}
    return [rows[key] for row in found if (key := (row[1], row[2])) in rows], found[0][3]
