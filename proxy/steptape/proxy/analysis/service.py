"""When the analysis runs: new steps every second, and old ones in the time that the traffic leaves."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from steptape.proxy.analysis.problem_alerts import ProblemAlerts
from steptape.proxy.faults import Faults
from steptape.tracer.errors import UnavailableError
from steptape.tracer.store.analysis.runner import Runner, pending
from steptape.tracer.store.analysis.work import Analyser
from steptape.tracer.store.base import Store
from steptape.tracer.store.sql_store import SqlStore

T = TypeVar("T")
TICK_S = 1.0
CATCH_UP_S = 5.0
_SHARE_BESIDE_TRAFFIC, _SHARE_AT_REST = 0.2, 0.7
"""Of each tick, for a backlog."""


class Analysis:
    def __init__(
        self, store: Store, analysers: Callable[[], Sequence[Analyser]], alerts: ProblemAlerts, faults: Faults
    ) -> None:
        assert isinstance(store, SqlStore)
        self._store, self._faults = store, faults
        self._runner = Runner(analysers)
        self._thread = ThreadPoolExecutor(1, "steptape-analysis")
        self._is_closed = False
        self._traffic_at = self._rest_until = 0.0

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            with self._faults.survived("analysing steps"), contextlib.suppress(UnavailableError):
                await self._run(self._tick)  # The store's writer reports an outage.

    async def catch_up(self, seconds: float = CATCH_UP_S) -> int:
        """Work for up to this long on all that was recorded so far. Gives how many steps still wait."""
        return await self._run(lambda: self._catch_up(time.monotonic() + seconds))

    async def close(self, *, on_demand: bool) -> None:
        self._is_closed = True
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _tick(self) -> None:
        if (database := self._store.database) is None:
            return
        started = time.monotonic()
        if self._runner.run_batch(database, recent=True):
            self._traffic_at = started
        if started >= self._rest_until:
            share = _SHARE_BESIDE_TRAFFIC if started - self._traffic_at < 5 * TICK_S else _SHARE_AT_REST
            started = time.monotonic()
            while not self._is_closed and self._runner.run_batch(database):
                if time.monotonic() - started > share * TICK_S:
                    break
            self._rest_until = started + (time.monotonic() - started) / share

    def _catch_up(self, deadline: float) -> int:
        database = self._store.caught_up()
        for recent in (True, False):
            while not self._is_closed and time.monotonic() < deadline:
                with self._faults.survived("analysing steps"):
                    if not self._runner.run_batch(database, recent=recent, yielding=False):
                        break
        return pending(database)
