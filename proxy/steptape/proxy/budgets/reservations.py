"""Takes room on all of a call's meters or on none, so that a call which has to wait holds up no other."""

import contextlib
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.budgets import notices
from steptape.proxy.budgets.estimates import ONE_STEP, Call, Estimates
from steptape.proxy.budgets.learned_prices import Learned, LearnedPrices, model_key, named_model
from steptape.proxy.budgets.spend import StoredSpend
from steptape.proxy.live.base import Balance, Limit
from steptape.proxy.live.durable import Facts
from steptape.proxy.values.charge import Charge
from steptape.proxy.values.meter import Meter
from steptape.proxy.values.steps import Answered, Placed, Target
from steptape.tracer.errors import UnavailableError
from steptape.tracer.pricing import Pricer
from steptape.tracer.store.base import Spend

_ONE_CALL, _ONE_AT_A_TIME = Spend(1), Limit(steps=1)


class Crowded(Struct, frozen=True):
    """There may well be room once the calls in flight have settled."""

    key: str
    spent: Spend
    reserved: Spend
    message: str


class UsedUp(Struct, frozen=True):
    meter: Meter
    measure: str
    spent: Spend
    need: Spend


class Reservations:
    def __init__(
        self,
        facts: Facts,
        pricer: Pricer,
        stored: StoredSpend,
        alerts: notices.BudgetAlerts,
        fail_closed: bool,
    ) -> None:
        self._ledger, self._stored, self._alerts = facts.live.ledger, stored, alerts
        self._estimates, self._prices, self._fail_closed = (
            Estimates(pricer),
            LearnedPrices(facts),
            fail_closed,
        )
        self._first_calls: dict[str, str] = {}
        """By ticket, the turn that each call holds which is to find out a model's price."""

    async def take(self, call: Call, meters: Sequence[Meter], needs_price: bool) -> Crowded | UsedUp | None:
        """On meters that all block. Unless it gives None, nothing stays reserved."""
        ticket, held = call.placed.parsed.id, list[Meter]()
        try:
            if (obstacle := await self._take(call, meters, held, needs_price)) is None:
                return None
        except Exception:
            await self._give_back(ticket, held)
            raise
        await self._give_back(ticket, held)
        return obstacle

    async def end_trial(
        self, placed: Placed, target: Target, meters: Sequence[Meter], needs_price: bool
    ) -> None:
        """For a call that was only tried. If it needs a price now, no reply will come to show one."""
        await self._give_back(placed.parsed.id, [meter for meter in meters if meter.blocks])
        if needs_price and (capping := self._capping_unpriced(placed, target, meters)):
            message = notices.unpriced(capping.name, placed.model, None, placed.parsed.media)
            raise await self._alerts.unmetered(placed, capping.name, message)

    async def has_moved(self, crowded: Crowded) -> bool:
        """Whether a call in flight has ended since."""
        now = await self._ledger.read(crowded.key)
        return now is None or now.spent != crowded.spent or now.reserved.steps < crowded.reserved.steps

    async def earlier_price(self, answered: Answered, charge: Charge) -> Learned | None:
        """For a call with no price, unless its whole reply shows that another model answered."""
        placed, target = answered.placed, answered.admitted.source
        if not isinstance(target, Target) or (charge.status == "ok" and named_model(answered)):
            return None
        if self._capping_unpriced(placed, target, answered.admitted.meters):
            with contextlib.suppress(UnavailableError):
                learned = await self._prices.price(model_key(placed, target))
                return learned if learned.at else None
        return None

    def spend_of(self, answered: Answered, charge: Charge) -> Spend:
        """An app that always leaves before the reply could otherwise call a model with no price for ever."""
        spend = charge.spend
        is_unseen = charge.is_step and charge.status != "ok" and charge.cost_usd is None
        if is_unseen and charge.usage and answered.parsed.id in self._first_calls:
            return replace(spend, cost_usd=Learned().cost(charge.usage))
        return spend

    async def learn(self, answered: Answered, charge: Charge) -> None:
        """Before its reservations end, so that the calls which wait for that know what it has shown."""
        placed, target, meters = answered.placed, answered.admitted.source, answered.admitted.meters
        try:
            if isinstance(target, Target) and any(map(_caps_size, meters)):
                self._estimates.note(placed, target, charge)
                if self._capping_unpriced(placed, target, meters):
                    with contextlib.suppress(UnavailableError):  # The next call then asks again.
                        await self._prices.learn(model_key(placed, target), answered, charge)
        finally:
            await self._give_back(placed.parsed.id, ())

    def allow_unknown(self, budget: str) -> None:
        if self._fail_closed:
            raise UnavailableError(
                f"Steptape cannot read what is spent of its budget '{budget}', as its store does not "
                "answer, and fail_closed is set. Try again shortly."
            )

    async def _take(
        self, call: Call, meters: Sequence[Meter], held: list[Meter], needs_price: bool
    ) -> Crowded | UsedUp | None:
        placed, target, learned, crowded = call.placed, call.target, None, None
        if needs_price and (capping := self._capping_unpriced(placed, target, meters)):
            learned = await self._learned_price(placed, target, capping)
            if not learned.at:
                crowded = await self._take_turn(placed, target, capping)
                if not crowded:  # The call before may have ended just now.
                    learned = await self._learned_price(placed, target, capping)
        estimate = self._estimates.of(call, learned) if any(map(_caps_size, meters)) else ONE_STEP
        for whole in meters:
            meter = whole if estimate.need.cost_usd else _without_cost_cap(whole)
            # Once it is to wait, it only looks for a budget that would make the wait pointless.
            hold = Spend() if crowded else estimate.hold(meter.limit)
            fits, balance = await self._reserve(meter, placed, hold, estimate.need)
            if fits:
                held.append(meter)
            elif measure := meter.exceeded(balance.spent, estimate.need):
                return UsedUp(whole, measure, balance.spent, estimate.need)
            elif not crowded:
                measure = (
                    meter.exceeded(balance.spent, balance.reserved, estimate.need) or next(meter.caps())[0]
                )
                crowded = Crowded(
                    meter.key, balance.spent, balance.reserved, notices.crowded(meter, measure, balance)
                )
        return crowded

    async def _reserve(self, meter: Meter, placed: Placed, hold: Spend, need: Spend) -> tuple[bool, Balance]:
        await self._stored.check_again(meter)
        ticket, even_unread = placed.parsed.id, False
        while True:
            outcome = await self._ledger.reserve(meter.key, ticket, hold, need, meter.limit, even_unread)
            if outcome is None:
                await self._stored.open(meter, placed.place)
            elif outcome[0] or even_unread or not outcome[1].unread_before:
                return outcome
            else:
                self._alerts.note_unwatched(meter)
                if even_unread := not await self._stored.correct(meter, outcome[1]):
                    self.allow_unknown(meter.name)

    async def _give_back(self, ticket: str, held: Sequence[Meter]) -> None:
        self._estimates.forget(ticket)
        if not held and ticket not in self._first_calls:
            return
        for key in filter(None, [*[meter.key for meter in held], self._first_calls.pop(ticket, None)]):
            with contextlib.suppress(UnavailableError):  # It is still done, later.
                await self._ledger.settle(key, ticket, Spend())

    def _capping_unpriced(self, placed: Placed, target: Target, meters: Sequence[Meter]) -> Meter | None:
        """A budget that caps the cost of this call, if its model has no price."""
        if not (placed.parsed.request or placed.parsed.media):
            return None
        for meter in meters:
            if meter.blocks and meter.limit.cost_usd is not None:
                return None if self._estimates.is_priced(placed.model, placed, target) else meter
        return None

    async def _learned_price(self, placed: Placed, target: Target, capping: Meter) -> Learned:
        key = model_key(placed, target)
        try:
            reply = await self._prices.unpriced_reply(key)
            if reply is None or self._estimates.is_priced(reply.model, placed, target):
                return await self._prices.price(key)
        except UnavailableError:
            self.allow_unknown(capping.name)
            return Learned()
        message = notices.unpriced(capping.name, placed.model, reply.model, placed.parsed.media)
        raise await self._alerts.unmetered(placed, capping.name, message)

    async def _take_turn(self, placed: Placed, target: Target, capping: Meter) -> Crowded | None:
        """A meter with room for one step, since its reservations span proxies and end with their process."""
        key, ticket = f"first-call:{model_key(placed, target)}", placed.parsed.id
        while not (outcome := await self._ledger.reserve(key, ticket, _ONE_CALL, _ONE_CALL, _ONE_AT_A_TIME)):
            await self._ledger.open(key, Spend())
        if outcome[0]:
            self._first_calls[ticket] = key
            return None
        return Crowded(
            key, outcome[1].spent, outcome[1].reserved, notices.being_priced(capping.name, placed.model)
        )


def _without_cost_cap(meter: Meter) -> Meter:
    """A free call passes a cost cap that is spent."""
    return replace(meter, limit=replace(meter.limit, cost_usd=None))


def _caps_size(meter: Meter) -> bool:
    return meter.blocks and (meter.limit.tokens is not None or meter.limit.cost_usd is not None)
