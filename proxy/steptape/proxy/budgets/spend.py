"""Opens each meter with what the records say was spent, and corrects one that had to be opened without."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from steptape.proxy.live.base import Balance
from steptape.proxy.live.durable import Facts
from steptape.proxy.values.meter import Meter
from steptape.proxy.values.placement import Place
from steptape.tracer.errors import UnavailableError
from steptape.tracer.store.base import Spend

# After an outage, the other proxies' journals take a moment to reach the store.
CHECK_AGAIN_AFTER_S = (2.0, 60.0)
_CHECKS_KEPT = 10_000
_WAIT_S = 1


class StoredSpend:
    def __init__(self, facts: Facts) -> None:
        self._ledger, self._reader, self._known = facts.live.ledger, facts.reader, facts.known
        self._checks: dict[str, tuple[float, Sequence[float]]] = {}
        """For each meter that was corrected, the time that it was opened at and when to read again."""
        self._reading: dict[str, asyncio.Task[bool]] = {}

    async def read(self, meter: Meter) -> Spend:
        return await self._known.spend(meter.scope)

    async def current(self, meter: Meter) -> Spend:
        """Without opening the meter. The records answer where the live state cannot."""
        with contextlib.suppress(UnavailableError):
            if (balance := await self._ledger.read(meter.key)) and balance.unread_before is None:
                return balance.spent
        return await self.read(meter)

    async def open(self, meter: Meter, place: Place) -> None:
        is_new = place.starts_session and meter.scope.session_id
        try:
            spent = Spend() if is_new else await self.read(meter)
        except UnavailableError:
            await self._ledger.open(meter.key, Spend(), unread_before=time.time())
        else:
            await self._ledger.open(meter.key, spent)

    async def correct(self, meter: Meter, balance: Balance) -> bool:
        """Says whether the meter's spend is all known now."""
        if (before := balance.unread_before) is None:
            return True
        return await self._add_earlier(
            meter, before, [time.monotonic() + wait for wait in CHECK_AGAIN_AFTER_S]
        )

    async def check_again(self, meter: Meter) -> None:
        if (check := self._checks.get(meter.key)) is None:
            return
        (before, times), now = check, time.monotonic()
        if times[0] <= now:
            await self._add_earlier(meter, before, [at for at in times if at > now])

    async def _add_earlier(self, meter: Meter, before: float, check_at: Sequence[float]) -> bool:
        """The read outlives the request's wait, or a sum that is always slow would never be known."""
        if self._reader.problem:
            return False
        if meter.key not in self._reading:
            self._reading[meter.key] = asyncio.create_task(self._read_earlier(meter, before, check_at))
        done, _ = await asyncio.wait([self._reading[meter.key]], timeout=_WAIT_S)
        return any(task.result() for task in done)

    async def _read_earlier(self, meter: Meter, before: float, check_at: Sequence[float]) -> bool:
        scope = replace(meter.scope, recorded_before=before)
        try:
            earlier = await self._reader.read_in_background(lambda store: store.spend(scope))
            await self._ledger.correct(meter.key, before, earlier)
        except UnavailableError:
            return False
        finally:
            del self._reading[meter.key]
        self._checks.pop(meter.key, None)
        if check_at:
            self._checks[meter.key] = before, check_at
        if len(self._checks) > _CHECKS_KEPT:
            del self._checks[next(iter(self._checks))]
        return True
