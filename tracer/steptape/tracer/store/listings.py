"""Rows of the public views, as the control API gives them."""

from collections import defaultdict
from typing import Any

from steptape.tracer.store.base import Store

Row = dict[str, Any]


def latest_sessions(store: Store, limit: int) -> list[Row]:
    return _rows(store, "SELECT * FROM sessions ORDER BY started_at DESC, id LIMIT ?", limit)


def session_with_alerts(store: Store, session_id: str) -> Row:
    """A session that has made no model call yet is not in the view, so its row is made from its labels."""
    found = store.select("SELECT * FROM sessions WHERE id = ?", [session_id])
    if found.rows:
        row = dict(zip(found.columns, found.rows[0], strict=True))
    else:
        known = {"id": session_id, "name": store.session(session_id).name, "status": "running"}
        row = dict.fromkeys(found.columns) | known | {"steps": 0, "tool_calls": 0}
    alerts = _rows(store, "SELECT * FROM alerts WHERE session_id = ? ORDER BY created_at", session_id)
    return row | {"alerts": alerts}


def steps_with_calls(store: Store, session_id: str) -> list[Row]:
    steps = _rows(
        store, "SELECT * FROM steps WHERE session_id = ? ORDER BY started_at, step_index", session_id
    )
    calls = defaultdict(list)
    for call in _rows(store, "SELECT * FROM tool_calls WHERE session_id = ? ORDER BY position", session_id):
        calls[call["step_id"]].append(call)
    return [step | {"tool_calls": calls[step["id"]]} for step in steps]


def session_spender(store: Store, session_id: str) -> Row:
    """The turn, user and key of its latest model call, if it has made one."""
    sql = "SELECT turn_index, user_id, key_hash FROM steps WHERE session_id = ? AND kind = 'model'"
    return next(iter(_rows(store, f"{sql} ORDER BY started_at DESC LIMIT 1", session_id)), {})


def latest_spenders(store: Store, limit: int) -> list[Row]:
    sql = (
        "SELECT user_id, key_hash FROM steps GROUP BY user_id, key_hash ORDER BY max(started_at) DESC LIMIT ?"
    )
    return _rows(store, sql, limit)


def _rows(store: Store, sql: str, *parameters: Any) -> list[Row]:
    found = store.select(sql, parameters)
    return [dict(zip(found.columns, row, strict=True)) for row in found.rows]
