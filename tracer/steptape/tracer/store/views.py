"""The public views, and the private ones that they are built from.

Every join and grouping includes `session_id`, so that a filter on it reaches each table.
"""

from steptape.tracer.store.base import Dialect

PUBLIC_VIEWS = (
    "sessions",
    "steps",
    "tool_calls",
    "agents",
    "skills",
    "alerts",
    "alert_deliveries",
    "approvals",
)

IDLE_SECONDS = 600
NOW = "date_part('epoch', now())"


def view_statements(dialect: Dialect) -> str:
    views = {
        "internal.last_releases": _latest("releases", "step_id"),
        "internal.last_agent_names": _latest("agent_names", "agent_id"),
        "internal.last_deliveries": _latest("deliveries", "alert_id, target"),
        "internal.last_approvals": _latest("approvals", "id"),
        "internal.session_labels": _session_labels(dialect),
        "internal.answers": _answers(dialect),
        "internal.session_figures": _session_figures(dialect),
        "steps": _STEPS,
        "tool_calls": _TOOL_CALLS,
        "sessions": _SESSIONS,
        "agents": _agents(dialect),
        "skills": _SKILLS,
        "alerts": _ALERTS,
        "alert_deliveries": _ALERT_DELIVERIES,
        "approvals": _APPROVALS,
    }
    return ";\n".join(f"CREATE OR REPLACE VIEW {name} AS {select}" for name, select in views.items())


def _time(seconds: str) -> str:
    """Rounded here, as the two databases would round to different microseconds."""
    return f"to_timestamp(floor({seconds} * 1e6 + 0.5) / 1e6)"


def _latest(table: str, key: str) -> str:
    return (
        f"SELECT DISTINCT ON (session_id, {key}) * FROM internal.{table} ORDER BY session_id, {key}, seq DESC"
    )


def _session_labels(dialect: Dialect) -> str:
    def latest(column: str) -> str:
        return f"{dialect.last(column, 'seq', f'{column} IS NOT NULL')} AS {column}"

    # PostgreSQL cannot gather arrays of different lengths, so it picks among their texts.
    tags = dialect.last("tags" if dialect.name == "duckdb" else "tags::TEXT", "seq", "tags IS NOT NULL")
    return f"""
    SELECT session_id, min(created_at) AS created_at, {latest("name")}, {latest("user_id")},
        {latest("replay_of")}, {latest("forked_at")}, {latest("owner")}, ({tags})::TEXT[] AS tags
    FROM internal.labels GROUP BY session_id
    """


def _answers(dialect: Dialect) -> str:
    """One row for all the results of a call, naming by `seq` and `ordinal` the one whose text to show.

    What the model read wins, unless it hides the real error.
    """
    preferred = ("exact AND is_error", "NOT exact", "true")
    return f"""
    SELECT session_id, step_id, position,
        coalesce({", ".join(f"min(seq) FILTER (WHERE {where})" for where in preferred)}) AS seq,
        coalesce({", ".join(dialect.first("ordinal", "seq", where) for where in preferred)}) AS ordinal,
        bool_or(is_error) AS is_error, bool_or(denied) AS denied,
        coalesce(min(latency_ms) FILTER (WHERE exact), min(latency_ms)) AS latency_ms,
        bool_or(exact) FILTER (WHERE latency_ms IS NOT NULL) AS exact,
        max(server) AS server
    FROM internal.results GROUP BY session_id, step_id, position
    """


_RELEASE = "LEFT JOIN internal.last_releases r ON r.session_id = s.session_id AND r.step_id = s.id"
_REFUSAL = "CASE WHEN r.step_id IS NULL THEN s.refusal ELSE r.refusal END"

_STEPS = f"""
SELECT s.id, s.session_id, s.kind, s.step_index, s.turn_index, coalesce(n.name, s.agent) AS agent,
    s.parent_step_id, s.linked_by, s.api, s.upstream, s.model, s.query, s.text, s.status, s.http_status,
    {_time("s.started_at")} AS started_at, s.latency_ms, s.first_token_ms, s.input_tokens, s.output_tokens,
    s.cache_read_tokens, s.cache_write_tokens, s.reasoning_tokens, s.usage_estimated, s.cost_usd, s.replayed,
    {_REFUSAL} AS refusal, s.error, s.reasoning, s.new_input, s.link_inferred, s.agent_id, s.previous_step_id,
    s.system_tokens, s.tool_definition_tokens, s.history_tokens, s.tool_result_tokens, s.trimmed_tokens,
    s.prompt_hash, s.skill, s.user_id, s.key_hash
FROM internal.steps s {_RELEASE}
LEFT JOIN internal.last_agent_names n ON n.session_id = s.session_id AND n.agent_id = s.agent_id
"""

_VERDICT = f"""
CASE WHEN c.source = 'provider' THEN c.verdict
    WHEN r.step_id IS NOT NULL THEN r.verdict
    WHEN c.verdict = 'held' AND s.held_until <= {NOW} THEN 'denied'
    ELSE c.verdict END
"""

CALL_STATUS = f"""
coalesce(
    nullif({_VERDICT}, 'allowed'),
    CASE WHEN a.step_id IS NULL THEN 'unanswered' WHEN a.denied THEN 'denied'
        WHEN a.is_error THEN 'error' ELSE 'ok' END
)
"""

_TOOL_CALLS = f"""
SELECT c.session_id, c.step_id, s.step_index, c.position, c.call_id, s.query, c.name AS tool_name,
    c.arguments AS tool_args, t.text AS tool_result,
    {CALL_STATUS} AS status,
    c.inferred, a.latency_ms, a.exact AS latency_exact, s.cost_usd / nullif(s.call_count, 0) AS cost_usd,
    CASE WHEN a.server IS NOT NULL AND c.source = 'app' THEN 'mcp' ELSE c.source END AS source,
    coalesce(a.server, c.server) AS server,
    coalesce(r.reason, c.reason, CASE WHEN a.denied THEN t.text END) AS reason,
    {_time("s.started_at")} AS started_at, s.turn_index, s.agent_id
FROM internal.calls c
JOIN internal.steps s ON s.session_id = c.session_id AND s.id = c.step_id {_RELEASE}
LEFT JOIN internal.answers a
    ON a.session_id = c.session_id AND a.step_id = c.step_id AND a.position = c.position
LEFT JOIN internal.results t
    ON t.session_id = c.session_id AND t.seq = a.seq AND t.ordinal = a.ordinal
"""


def _session_figures(dialect: Dialect) -> str:
    """All that a session's steps say about it, except what depends on the time now.

    No request has answered the last model step, or that would be the last. Only MCP or `@tool` can have.
    """

    def last(value: str, where: str = "s.kind <> 'other'") -> str:
        return dialect.last(value, "s.started_at", where)

    return f"""
    WITH totals AS (
        SELECT s.session_id, bool_or(s.kind <> 'other') AS listed,
            {dialect.first("s.query", "s.started_at", "s.query IS NOT NULL")} AS query,
            {dialect.first("s.user_id", "s.started_at", "s.user_id IS NOT NULL")} AS user_id,
            min(s.started_at) AS started_at,
            max(s.started_at + coalesce(s.latency_ms, 0) / 1000) AS ended_at,
            count(DISTINCT s.step_index) AS steps,
            sum(s.call_count)::BIGINT AS tool_calls,
            sum(s.input_tokens)::BIGINT AS input_tokens,
            sum(s.output_tokens)::BIGINT AS output_tokens,
            sum(s.cost_usd) AS cost_usd,
            count(*) FILTER (WHERE s.kind = 'model' AND s.status = 'ok' AND s.cost_usd IS NULL)
                AS unpriced_steps,
            max(s.held_until) FILTER (WHERE r.step_id IS NULL) AS held_until,
            {last(f"{_REFUSAL} IS NOT NULL OR (s.held_until IS NOT NULL AND r.step_id IS NULL)")} OR coalesce(
                {last(_REFUSAL, f"{_REFUSAL} IS NOT NULL OR (s.kind = 'model' AND s.status = 'ok')")}
                IN ('budget', 'loop'), false
            ) AS stopped,
            {last("s.status <> 'ok'")} AS failed,
            {last("s.id", "s.kind = 'model'")} AS last_step_id,
            coalesce({last("s.open_calls", "s.kind = 'model'")}, {last("s.open_calls")}) AS open_calls
        FROM internal.steps s {_RELEASE} GROUP BY s.session_id
    )
    SELECT t.*, t.open_calls > coalesce(a.answered, 0) AS waiting
    FROM totals t LEFT JOIN (
        SELECT session_id, step_id, count(DISTINCT position) AS answered FROM internal.results
        WHERE exact AND shown_by <> step_id GROUP BY session_id, step_id
    ) a ON a.session_id = t.session_id AND a.step_id = t.last_step_id
    """


_SESSIONS = f"""
SELECT f.session_id AS id, l.name, f.query,
    CASE WHEN f.held_until > {NOW} THEN 'held'
        WHEN f.stopped THEN 'stopped'
        WHEN f.failed THEN 'error'
        WHEN f.listed AND NOT f.waiting THEN 'done'
        WHEN f.ended_at > {NOW} - {IDLE_SECONDS} THEN 'running'
        ELSE 'abandoned' END AS status,
    {_time("f.started_at")} AS started_at, {_time("f.ended_at")} AS ended_at, f.steps, f.tool_calls,
    f.input_tokens, f.output_tokens, f.cost_usd, coalesce(l.user_id, f.user_id) AS user_id,
    coalesce(l.tags, ARRAY[]::TEXT[]) AS tags, l.replay_of, l.forked_at, f.unpriced_steps
FROM internal.session_figures f LEFT JOIN internal.session_labels l ON l.session_id = f.session_id
WHERE f.listed OR l.replay_of IS NOT NULL
UNION ALL
SELECT l.session_id, l.name, NULL,
    CASE WHEN l.created_at > {NOW} - {IDLE_SECONDS} THEN 'running' ELSE 'abandoned' END,
    {_time("l.created_at")}, {_time("l.created_at")}, 0, 0, NULL, NULL, NULL, l.user_id,
    coalesce(l.tags, ARRAY[]::TEXT[]), l.replay_of, l.forked_at, 0
FROM internal.session_labels l
WHERE l.replay_of IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM internal.steps s WHERE s.session_id = l.session_id)
"""

_TOTALS = """
count(DISTINCT step_index) AS steps, sum(input_tokens)::BIGINT AS input_tokens,
sum(output_tokens)::BIGINT AS output_tokens, sum(cost_usd) AS cost_usd, min(started_at) AS started_at
"""


def _agents(dialect: Dialect) -> str:
    return f"""
    SELECT session_id, agent_id, {dialect.last("agent", "started_at", "agent IS NOT NULL")} AS agent, model,
        {dialect.first("parent_step_id", "started_at", "parent_step_id IS NOT NULL")} AS parent_step_id,
        {_TOTALS}
    FROM steps WHERE kind = 'model' AND step_index IS NOT NULL GROUP BY session_id, agent_id, model
    """


_SKILLS = f"""
SELECT s.session_id, s.turn_index, k.skill, {_TOTALS}
FROM (SELECT DISTINCT session_id, turn_index, skill FROM internal.steps WHERE skill IS NOT NULL) k
JOIN steps s ON s.session_id = k.session_id AND coalesce(s.turn_index, -1) = coalesce(k.turn_index, -1)
GROUP BY s.session_id, s.turn_index, k.skill
"""

_ALERTS = f"""
SELECT id, {_time("created_at")} AS created_at, kind, rule, session_id, message, link FROM internal.alerts
"""

_ALERT_DELIVERIES = f"""
SELECT alert_id, session_id, target, state, attempts, {_time("updated_at")} AS updated_at, error
FROM internal.last_deliveries
"""

_APPROVALS = f"""
SELECT id, session_id, step_id, position, tool_name, tool_args, rule,
    CASE WHEN status = 'pending' AND expires_at <= {NOW} THEN 'expired' ELSE status END AS status,
    {_time("created_at")} AS created_at, {_time("expires_at")} AS expires_at,
    {_time("decided_at")} AS decided_at, decided_by, reason
FROM internal.last_approvals
"""
