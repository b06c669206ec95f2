"""Opens each meter with what the records say was spent, and corrects one that had to be opened without."""

import time

from msgspec.structs import replace

from steptape.proxy.live.base import Balance, Ledger
from steptape.proxy.store_reader import StoreReader
from steptape.proxy.values.meter import Meter
from steptape.tracer.errors import UnavailableError
from steptape.tracer.store.base import Spend

# After an outage, the other proxies' journals take a moment to reach the store.
CHECK_AGAIN_AFTER_S = (2.0, 60.0)
_CHECKS_KEPT = 10_000


class StoredSpend:
    def __init__(self, ledger: Ledger, reader: StoreReader) -> None:
        self._ledger, self._reader = ledger, reader
        self._checks: dict[str, tuple[float, list[float]]] = {}
        """For each meter that was corrected, the time that it was opened at and when to read again."""

    async def read(self, meter: Meter, before: float | None = None) -> Spend:
        scope = replace(meter.scope, recorded_before=before)
        return await self._reader.read(lambda store: store.spend(scope))

    async def open(self, meter: Meter, *, is_new: bool) -> None:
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
        if corrected := await self._add_earlier(meter, before):
            self._checks[meter.key] = before, [time.monotonic() + wait for wait in CHECK_AGAIN_AFTER_S]
            if len(self._checks) > _CHECKS_KEPT:
                del self._checks[next(iter(self._checks))]
        return corrected

    async def check_again(self, meter: Meter) -> None:
        if (check := self._checks.get(meter.key)) is None:
            return
        (before, times), now = check, time.monotonic()
        if times[0] <= now and await self._add_earlier(meter, before):
            self._checks.pop(meter.key, None)
            if later := [at for at in times if at > now]:
                self._checks[meter.key] = before, later

    async def _add_earlier(self, meter: Meter, before: float) -> bool:
        try:
            earlier = await self.read(meter, before)
        except UnavailableError:
            return False
        await self._ledger.correct(meter.key, before, earlier)
        return True
