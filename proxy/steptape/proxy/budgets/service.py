"""Budgets: reserve before the call, and settle after it."""

import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import astuple

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.budgets import notices
from steptape.proxy.budgets.estimates import Call
from steptape.proxy.budgets.learned_prices import Learned
from steptape.proxy.budgets.meters import OWN_LIMIT, Spender, configured_budgets, meters_for, selection_of
from steptape.proxy.budgets.operations import Operations
from steptape.proxy.budgets.reservations import Crowded, Reservations, UsedUp
from steptape.proxy.budgets.spend import StoredSpend
from steptape.proxy.budgets.spenders import Spenders
from steptape.proxy.live.durable import Facts
from steptape.proxy.sessions.service import Sessions
from steptape.proxy.settings import Budget, Settings
from steptape.proxy.transport.downstream import Pause
from steptape.proxy.values.charge import Charge
from steptape.proxy.values.meter import Meter
from steptape.proxy.values.placement import Place
from steptape.proxy.values.session_state import SessionState
from steptape.proxy.values.steps import Answered, Placed, Target
from steptape.proxy.values.unread import UnreadRequests
from steptape.tracer.errors import BusyError, RefusalError, UnavailableError
from steptape.tracer.pricing import Pricer
from steptape.tracer.records import StepRecord
from steptape.tracer.store.base import Spend
from steptape.tracer.store.selection import Selection

WAIT_FOR_ROOM_S = 20
"""It starts again whenever a call in flight ends."""
LONGEST_WAIT_S = 90
_POLL_S = 0.05
_POLLS_A_TRY = 10


class Budgets:
    def __init__(
        self, settings: Settings, facts: Facts, sessions: Sessions, alerts: Alerts, pricer: Pricer
    ) -> None:
        self._budgets = configured_budgets(settings)
        self._unread, self._fail_closed = UnreadRequests(settings), settings.fail_closed
        self._ledger, self._sessions = facts.live.ledger, sessions
        self._stored, self._alerts = StoredSpend(facts), notices.BudgetAlerts(alerts)
        self._spenders = Spenders(self._budgets, settings.monitors, facts)
        self._reservations = Reservations(facts, pricer, self._stored, self._alerts, settings.fail_closed)
        self.operations = Operations(self._budgets, facts, sessions, self._spenders, self._stored)

    async def reserve(
        self, placed: Placed, state: SessionState, target: Target, pause: Pause
    ) -> tuple[Meter, ...]:
        """Gives the meters to `settle`. If it raises, as for the `budget` refusal, nothing stays reserved."""
        parsed, place = placed.parsed, placed.place
        spender, call = await self._spenders.of(placed), Call(placed, target)
        began = moved = time.monotonic()
        # Settings that let a path through unread go on doing so, now that its images or audio are read.
        is_let_through = bool(parsed.media) and self._unread.allows(parsed)
        meets_loose_caps = bool(parsed.media) and not is_let_through
        while True:
            meters, blocking = meters_for(self._budgets, spender, state), []
            if parsed.generates:
                await self._check_refusals(placed, spender, state, meters)
            for meter in meters:
                if meter.blocks and parsed.generates and (meets_loose_caps or not meter.scope.is_loose):
                    blocking.append(meter)
                else:
                    with contextlib.suppress(UnavailableError):  # It would not have refused the request.
                        await self._open(meter, place)
            obstacle = await self._reservations.take(call, blocking, not is_let_through) if blocking else None
            if obstacle is None:
                return tuple(meters)
            if isinstance(obstacle, UsedUp):
                raise await self._refusal(obstacle, place)
            if time.monotonic() > min(moved + WAIT_FOR_ROOM_S, began + LONGEST_WAIT_S):
                raise BusyError(obstacle.message)
            if await self._wait(obstacle, pause):
                moved = time.monotonic()
            if not place.is_loose:  # An operator may have stopped it, or raised its limits.
                state = await self._sessions.state(place.session_id)
                state.check_stop(place.session_id)

    async def try_another(self, placed: Placed, state: SessionState, target: Target, pause: Pause) -> None:
        """Raises as `reserve` does, and leaves nothing reserved."""
        meters = await self.reserve(placed, state, target, pause)
        needs_price = bool(placed.parsed.media) and not self._unread.allows(placed.parsed)
        await self._reservations.end_trial(placed, target, meters, needs_price)

    async def earlier_price(self, answered: Answered, charge: Charge) -> Learned | None:
        return await self._reservations.earlier_price(answered, charge)

    async def settle_call(self, answered: Answered, charge: Charge) -> None:
        placed, spend = answered.placed, self._reservations.spend_of(answered, charge)
        try:
            await self._reservations.learn(answered, charge)
        finally:
            await self.settle(answered.admitted.meters, placed.parsed.id, placed.place.session_id, spend)
        if placed.place.is_loose and charge.status == "ok" and placed.parsed.serves_a_run:
            await self._spenders.note_loose(placed)

    async def adopt_side_calls(self, answered: Answered) -> None:
        """Each is charged to the budgets that it meets only now."""
        place = answered.placed.place
        adopter, state = (
            await self._spenders.of(answered.placed),
            await self._sessions.state(place.session_id),
        )
        for call in place.side_calls:
            before, after = await self._spenders.around_adoption(call, adopter)
            counted = {meter.key: meter for meter in meters_for(self._budgets, before, SessionState())}
            new = [meter for meter in meters_for(self._budgets, after, state) if meter.key not in counted]
            await self.settle(new, call.step_id, place.session_id, call.spend)
            left = [meter for meter in counted.values() if meter.scope.is_loose]
            await self.settle(
                left, call.step_id, call.session_id, Spend(*[-it for it in astuple(call.spend)])
            )

    async def charge_late(self, step: StepRecord, cost_usd: float) -> None:
        """A stored step has been priced since. A meter that is opened later reads that from the store."""
        spender = await self._spenders.recall_matches(Spender.of_step(step))
        meters = meters_for(self._budgets, spender, await self._sessions.state(step.session_id))
        await self.settle(meters, f"late:{step.id}", step.session_id, Spend(cost_usd=cost_usd))

    async def settle(self, meters: Sequence[Meter], ticket: str, session_id: str, used: Spend) -> None:
        for meter in meters:
            try:
                after = await self._ledger.settle(meter.key, ticket, used)
            except UnavailableError:
                self._alerts.note_unwatched(meter)
                continue
            if after and (meter.alert_at or not meter.blocks):
                await self._alerts.settled(meter, session_id, after, used)

    async def _check_refusals(
        self, placed: Placed, spender: Spender, state: SessionState, meters: Sequence[Meter]
    ) -> None:
        if unread := self._unread.objection(placed.parsed):
            blocking = [meter.name for meter in meters if meter.blocks]
            blocking += [it.label for it in self._budgets if it.action == "block" and _may_apply(it, spender)]
            if blocking:
                raise await self._alerts.unmetered(placed, blocking[0], notices.unread(blocking[0], unread))
        for meter in meters if state.refusals else ():
            if message := state.refusals.get(meter.cause, ""):
                raise RefusalError("budget", message)
        if self._fail_closed and placed.place.context.unresolved and not placed.place.pin:
            self._check_stray(meters)

    def _check_stray(self, meters: Sequence[Meter]) -> None:
        """Its real session is unknown, and so are that session's spend and any limit of its own."""
        names = [meter.name for meter in meters if meter.blocks and meter.scope.session_id]
        if names or self._sessions.restrictions.any_limited():
            self._reservations.allow_unknown(names[0] if names else OWN_LIMIT)

    async def _open(self, meter: Meter, place: Place) -> None:
        if balance := await self._ledger.read(meter.key):
            if balance.unread_before:
                self._alerts.note_unwatched(meter)
            await self._stored.correct(meter, balance)
            await self._stored.check_again(meter)
        else:
            await self._stored.open(meter, place)

    async def _wait(self, crowded: Crowded, pause: Pause) -> bool:
        """Says whether a call in flight has ended."""
        for _ in range(_POLLS_A_TRY):
            await pause(_POLL_S)
            if await self._reservations.has_moved(crowded):
                return True
        return False

    async def _refusal(self, used_up: UsedUp, place: Place) -> RefusalError:
        meter, measure, session_id = used_up.meter, used_up.measure, place.session_id
        message = notices.used_up(meter, measure, used_up.spent, used_up.need, session_id)
        if not place.is_loose:  # or a smaller request would fit, and so would any in an outage
            await self._sessions.persist_refusal(place, meter.cause, message)
            await self.operations.note_refusal(session_id, meter, used_up.need)
        if not meter.scope.experiment:  # Its command reports that to whoever set it.
            await self._alerts.refused(meter, measure, used_up.spent, session_id, message)
        return RefusalError("budget", message)


def _may_apply(budget: Budget, spender: Spender) -> bool:
    """To a request that was not read, whose body may name a user or a model that Steptape has not seen."""
    only = selection_of(budget) or Selection()
    known = Selection(user=spender.user_id and only.user, tag=only.tag, model=spender.model and only.model)
    return known.takes(spender.user_id, spender.tags, spender.model, spender.unmasked)
