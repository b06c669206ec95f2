"""Each session's totals. The view `internal.fresh_totals` says what they are."""

from steptape.tracer.store import changes
from steptape.tracer.store.database import Database

_IDLE = """
session_id IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM internal.live_starts u WHERE u.session_id = changes.session_id)
"""
_OUTDATED = "internal.session_totals WHERE session_id IN (SELECT session_id FROM internal.changes)"
# The rows that go tell the view how far back each session's steps lie, so that is noted first.
_UPDATE = f"""
INSERT INTO internal.changes (session_id, seq) SELECT session_id, first_seq FROM {_OUTDATED};
DELETE FROM {_OUTDATED};
INSERT INTO internal.session_totals
SELECT * FROM internal.fresh_totals WHERE NOT is_under_way ORDER BY started_at;
DELETE FROM internal.changes WHERE {_IDLE}
"""


def update(database: Database) -> None:
    """A session with a call under way stays noted, as that call may never be stored."""
    with database.read() as snapshot:
        if not snapshot.execute(f"SELECT 1 FROM internal.changes WHERE {_IDLE} LIMIT 1"):
            return
    with database.write(alone=True) as transaction:
        transaction.execute(_UPDATE)
        # Each batch of records has noted its sessions and hours again.
        left = transaction.execute("DELETE FROM internal.changes RETURNING session_id, seq, hour")
        sessions = sorted([(seq, one) for one, seq, _ in left if one is not None], reverse=True)
        changes.note(transaction, {one: seq for seq, one in sessions}, {hour for *_, hour in left} - {None})
