"""Cache losses, in the store."""

from collections.abc import Sequence

from steptape.tracer.store.analysis.work import Changes, Work
from steptape.tracer.store.base import Dialect
from steptape.tracer.store.database import Transaction, delete_rows

TABLES = """
CREATE TABLE internal.cache_misses (
    session_id TEXT NOT NULL, seq BIGINT NOT NULL, cause TEXT NOT NULL, lost_usd FLOAT8
)
"""
INDEXES = "CREATE INDEX ON internal.cache_misses (session_id)"
TABLE_NAMES = ("cache_misses",)


def views(dialect: Dialect) -> dict[str, str]:
    return {}


def forget(transaction: Transaction, session_ids: Sequence[str]) -> None:
    delete_rows(transaction, "cache_misses", session_ids)


class CacheLosses:
    def analyse(self, work: Work) -> Changes | None:
        return None
