"""Problems, in the store."""

from collections.abc import Sequence

from steptape.tracer.store.analysis.work import Changes, Work
from steptape.tracer.store.base import Dialect
from steptape.tracer.store.database import Transaction, delete_rows

TABLES = """
CREATE TABLE internal.occurrences (
    session_id TEXT NOT NULL, seq BIGINT NOT NULL, step_id TEXT NOT NULL, problem_id TEXT NOT NULL,
    kind TEXT NOT NULL, tool_name TEXT, title TEXT NOT NULL, occurred_at FLOAT8 NOT NULL
)
"""
INDEXES = "CREATE INDEX ON internal.occurrences (session_id)"
TABLE_NAMES = ("occurrences",)


def views(dialect: Dialect) -> dict[str, str]:
    return {
        "problems": "SELECT DISTINCT problem_id AS id, kind, tool_name, title FROM internal.occurrences",
        "problem_steps": "SELECT problem_id, session_id, step_id FROM internal.occurrences",
    }


def forget(transaction: Transaction, session_ids: Sequence[str]) -> None:
    delete_rows(transaction, "occurrences", session_ids)


class Problems:
    def analyse(self, work: Work) -> Changes | None:
        return None
