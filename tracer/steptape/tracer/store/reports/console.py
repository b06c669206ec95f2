"""What the SQL console offers beside its editor."""

from steptape.tracer.store.base import Store
from steptape.tracer.store.views import PUBLIC_VIEWS

EXAMPLES = {
    "Latest tool calls": """\
SELECT query, step_index, tool_name, tool_args, tool_result, latency_ms, cost_usd
FROM tool_calls
ORDER BY started_at DESC
LIMIT 50""",
    "Cost by day and model": """\
SELECT started_at::DATE AS day, model, count(*) AS calls, sum(cost_usd) AS cost_usd
FROM steps
WHERE kind = 'model'
GROUP BY 1, 2
ORDER BY 1 DESC, 4 DESC""",
    "Tools that fail most": """\
SELECT tool_name, count(*) AS calls, count(*) FILTER (WHERE status = 'error') AS errors
FROM tool_calls
GROUP BY tool_name
ORDER BY errors DESC, calls DESC""",
    "Repeated calls": """\
SELECT session_id, tool_name, tool_args, count(*) AS times
FROM tool_calls
GROUP BY 1, 2, 3
HAVING count(*) >= 3
ORDER BY times DESC""",
    "Largest contexts": """\
SELECT session_id, step_index, model, input_tokens, tool_result_tokens
FROM steps
WHERE input_tokens IS NOT NULL
ORDER BY input_tokens DESC
LIMIT 20""",
}


def view_columns(store: Store) -> dict[str, list[tuple[str, str]]]:
    """The names and types of each public view's columns."""
    views: dict[str, list[tuple[str, str]]] = {name: [] for name in PUBLIC_VIEWS}
    sql = """
    SELECT table_name::TEXT, column_name::TEXT, lower(data_type) FROM information_schema.columns
    WHERE table_schema = current_schema() ORDER BY ordinal_position
    """
    for view, name, data_type in store.select(sql).rows:
        if view in views:
            views[view].append((name, data_type))
    return views
