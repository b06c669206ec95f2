"""Changing a fact only if nobody else has. It runs in one transaction, with no other write going on."""

from steptape.tracer.store import reading
from steptape.tracer.store.database import Transaction
from steptape.tracer.store.tables import Batch


def swap_fact(transaction: Transaction, key: str, expected: bytes | None, batch: Batch) -> bool:
    """`batch` has the new value."""
    if next(reversed(reading.facts(transaction, key)), None) != expected:
        return False
    # Or the old value would stay the latest, if the proxy that wrote it has a clock that is ahead.
    transaction.execute("DELETE FROM internal.facts WHERE key = ?", [key])
    batch.store(transaction)
    return True
