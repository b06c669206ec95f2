"""Move everything from one store to another, such as from DuckDB to PostgreSQL."""

from collections.abc import Callable

from steptape.tracer.store.base import Store
from steptape.tracer.store.copying import copy_store
from steptape.tracer.store.sql_store import SqlStore


def migrate(source: Store, target: Store, progress: Callable[[int, int], None]) -> None:
    """`progress` gets the steps copied so far and their total. Run it again to resume: nothing is doubled."""
    if not (isinstance(source, SqlStore) and isinstance(target, SqlStore)):
        raise TypeError("both stores must come from open_store")
    copy_store(source.caught_up(), target.caught_up(), progress)
