"""The request path's door to the store. Nothing is written or exported unless it has come through here."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from steptape.proxy.faults import Faults
from steptape.tracer.errors import UnavailableError
from steptape.tracer.masking.redactor import Redactor
from steptape.tracer.records import Record
from steptape.tracer.store.base import Store

T = TypeVar("T")
F = TypeVar("F")
_RECALL_TIMEOUT_S = 5


class Recorder:
    def __init__(self, store: Store, redactor: Redactor, faults: Faults) -> None:
        self._store = store
        self._faults = faults
        self._overdue: set[asyncio.Future[Any]] = set()
        """While a read hangs, no other request waits for one."""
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

    async def recall(self, read: Callable[[Store], T], fallback: F) -> T | F:
        """Read what the live state has forgotten. A failing store must not hold traffic up."""
        if self._store.health().problem is None and not self._overdue:
            reading = asyncio.get_running_loop().run_in_executor(None, read, self._store)
            reading.add_done_callback(self._ended)
            with self._faults.survived("reading the store"):
                if (await asyncio.wait([reading], timeout=_RECALL_TIMEOUT_S))[0]:
                    return reading.result()
                self._overdue.add(reading)
                raise UnavailableError(f"The store did not answer within {_RECALL_TIMEOUT_S} s.")
        return fallback

    def _ended(self, reading: asyncio.Future[Any]) -> None:
        self._overdue.discard(reading)
        if not reading.cancelled():
            reading.exception()  # Its request may have moved on, and asyncio would log it as forgotten.
