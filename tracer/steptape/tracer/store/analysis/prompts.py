"""Prompt versions, in the store."""

from collections.abc import Sequence

from steptape.tracer.store.analysis.work import Changes, Work
from steptape.tracer.store.base import Dialect
from steptape.tracer.store.database import Transaction, delete_rows

TABLES = """
CREATE TABLE internal.step_prompts (session_id TEXT NOT NULL, seq BIGINT NOT NULL, prompt_id TEXT NOT NULL)
"""
INDEXES = "CREATE INDEX ON internal.step_prompts (session_id)"
TABLE_NAMES = ("step_prompts",)


def views(dialect: Dialect) -> dict[str, str]:
    return {"prompts": "SELECT prompt_id AS id, NULL::TEXT AS agent FROM internal.step_prompts"}


def forget(transaction: Transaction, session_ids: Sequence[str]) -> None:
    delete_rows(transaction, "step_prompts", session_ids)


class Prompts:
    def analyse(self, work: Work) -> Changes | None:
        return None
