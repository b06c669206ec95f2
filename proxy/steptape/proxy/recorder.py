"""The request path's door to the store. Nothing is written or exported unless it has come through here."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from steptape.proxy.faults import Faults
from steptape.tracer.records import Record
from steptape.tracer.redaction import Redactor
from steptape.tracer.store.base import Store

T = TypeVar("T")
_RECALL_TIMEOUT_S = 5


class Recorder:
    def __init__(self, store: Store, redactor: Redactor, faults: Faults) -> None:
        self._store = store
        self._faults = faults
        self.redactor = redactor
        self.observers: list[Callable[[Record], None]] = []
        """Each is called with every redacted record, on the event loop, so it must be quick."""

    def record(self, *records: Record) -> None:
        with self._faults.survived("recording"):
            if self.redactor.active:
                records = tuple(self.redactor.record(record) for record in records)
            self._store.append(*records)
            for observer in self.observers:
                with self._faults.survived("telemetry"):
                    for record in records:
                        observer(record)

    async def recall(self, read: Callable[[Store], T], fallback: T) -> T:
        """Read what the live state has forgotten. A failing store must not hold traffic up."""
        if self._store.health().problem is None:
            with self._faults.survived("reading the store"):
                return await asyncio.wait_for(asyncio.to_thread(read, self._store), _RECALL_TIMEOUT_S)
        return fallback
