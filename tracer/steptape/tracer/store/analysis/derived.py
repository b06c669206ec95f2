"""The tables that the analysers fill. All that is in them can be worked out again from the records."""

from collections.abc import Sequence

from steptape.tracer.store.analysis import cache, problems, prompts
from steptape.tracer.store.base import Dialect
from steptape.tracer.store.database import Transaction

TABLE_NAMES = (*problems.TABLE_NAMES, *prompts.TABLE_NAMES, *cache.TABLE_NAMES)


def views(dialect: Dialect) -> dict[str, str]:
    return problems.views(dialect) | prompts.views(dialect) | cache.views(dialect)


def forget(transaction: Transaction, session_ids: Sequence[str]) -> None:
    """Called once the steps of these sessions are deleted, in the same transaction."""
    for forget_in in (problems.forget, prompts.forget, cache.forget):
        forget_in(transaction, session_ids)
