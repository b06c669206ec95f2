"""Budgets: reserve before the call, and settle after it."""

import asyncio
import time

from msgspec import Struct

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.budgets.meters import Meter, Spender, configured_budgets, describe, meters_for
from steptape.proxy.live.base import Balance, Limit, LiveState
from steptape.proxy.recorder import Recorder
from steptape.proxy.relay.downstream import Downstream
from steptape.proxy.relay.step import Step
from steptape.proxy.sessions import DAY_S, Sessions, SessionState
from steptape.proxy.settings import Settings
from steptape.tracer.conversation import Usage
from steptape.tracer.errors import RefusalError, UnavailableError
from steptape.tracer.hashing import short_hash
from steptape.tracer.pricing import Pricer
from steptape.tracer.store.base import Spend

# The most output that is reserved. A request's own cap is often its model's maximum, and says little.
OUTPUT_ALLOWANCE = 4096
WAIT_FOR_ROOM_S = 10
_LEAST_COST = 1e-12
_UNWATCHED_KEPT = 100_000


class BudgetUse(Struct, frozen=True, kw_only=True):
    name: str
    per: str
    window: str | None
    action: str
    subject: str | None
    """The session, user or key hash that it is measured for."""
    limit: Limit
    spent: Spend


class Budgets:
    def __init__(
        self,
        settings: Settings,
        live: LiveState,
        recorder: Recorder,
        sessions: Sessions,
        alerts: Alerts,
        pricer: Pricer,
    ) -> None:
        self._budgets = configured_budgets(settings)
        self._allow_unparsed = settings.allow_unparsed
        self._ledger = live.ledger
        self._recorder = recorder
        self._sessions = sessions
        self._alerts = alerts
        self._pricer = pricer
        self._unwatched: set[str] = set()
        """Meters that were charged while Valkey was away, and may have passed a threshold unseen."""

    async def reserve(self, step: Step, app: Downstream) -> None:
        """Raises the `budget` refusal. Whatever the outcome, `settle` must follow."""
        line = step.place.line
        spender = Spender(
            session_id=line.session_id if step.request or step.pin else None,
            turn_index=line.turn_index,
            user_id=self._recorder.redactor.user(line.user_id),
            key_hash=step.key_hash,
            at=step.started_at,
        )
        meters = step.meters = meters_for(self._budgets, spender, step.session)
        if step.request or step.unparsed_generation:
            await self._check_stops(step)
        try:
            for meter in meters:
                if meter.blocks and (step.request or step.unparsed_generation):
                    await self._reserve_on(meter, step, app)
                elif await self._ledger.read(meter.key) is None:
                    await self._open(meter, step.place.starts_session)
        except UnavailableError:
            if (step.request or step.unparsed_generation) and any(meter.blocks for meter in meters):
                raise

    async def settle(self, step: Step, is_charged: bool, cost: float | None) -> None:
        usage = step.usage or Usage()
        if cost is None and step.meters and step.usage:  # the reply named a model with no price
            cost = self._price(
                step, Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
            )
        used = Spend(int(is_charged), usage.total_tokens, cost or 0.0)
        for meter in step.meters:
            warns = meter.alert_at or not meter.blocks
            try:
                after = await self._ledger.settle(meter.key, step.id, used)
            except UnavailableError:
                if warns and len(self._unwatched) < _UNWATCHED_KEPT:
                    self._unwatched.add(meter.key)
                continue
            if after and warns:
                unseen = after.spent if meter.key in self._unwatched else used
                self._unwatched.discard(meter.key)
                await self._warn(meter, step.place.session_id, after.spent, unseen)

    async def use(self, spender: Spender) -> list[BudgetUse]:
        """Where this spender stands against each budget that applies to it."""
        state = await self._sessions.state(spender.session_id) if spender.session_id else SessionState()
        uses = []
        for meter in meters_for(self._budgets, spender, state):
            balance = await self._ledger.read(meter.key)
            scope = meter.scope
            uses.append(
                BudgetUse(
                    name=meter.name,
                    per=meter.per,
                    window=meter.window,
                    action="block" if meter.blocks else "alert",
                    subject=scope.session_id or scope.user_id or scope.key_hash,
                    limit=meter.limit,
                    spent=balance.spent if balance else await self._stored_spend(meter),
                )
            )
        return uses

    async def _check_stops(self, step: Step) -> None:
        state, session_id = step.session, step.place.session_id
        if state.stopped_by:
            raise RefusalError(
                "budget",
                f"An operator ({state.stopped_by}) has stopped this session in Steptape. "
                f"To go on, set its limits again with: steptape limit {session_id} --max-steps N",
            )
        if step.unparsed_generation and not self._allow_unparsed:
            blocking = [meter.name for meter in step.meters if meter.blocks]
            blocking += [budget.label for budget in self._budgets if budget.action == "block"]
            if blocking:
                message = (
                    f"Steptape's budget '{blocking[0]}' cannot meter this request: "
                    f"{step.unparsed_generation}. "
                    "To let such requests through, set allow_unparsed = true in steptape.toml."
                )
                raise await self._unmetered(step, blocking[0], message)
        for meter in step.meters if state.stops else ():
            if stop := state.stops.get(meter.cause):
                raise RefusalError("budget", stop)

    async def _reserve_on(self, meter: Meter, step: Step, app: Downstream) -> None:
        try:
            need, hold = self._estimate(meter, step)
        except RefusalError as unpriced:
            raise await self._unmetered(step, meter.name, str(unpriced)) from None
        deadline = time.monotonic() + WAIT_FOR_ROOM_S
        while True:
            outcome = await self._ledger.reserve(meter.key, step.id, hold, need, meter.limit)
            if outcome is None:
                await self._open(meter, step.place.starts_session)
                continue
            fits, balance = outcome
            if fits:
                return
            # What others have reserved is an estimate, so room may well be left once they settle.
            may_clear = not meter.exceeded(balance.spent, need, Spend(steps=balance.reserved.steps))
            if not may_clear or time.monotonic() > deadline:
                raise await self._refusal(meter, step, balance, need)
            async with app.while_connected():
                await asyncio.sleep(0.05)

    def _estimate(self, meter: Meter, step: Step) -> tuple[Spend, Spend]:
        """What must be left for the call to start, which is its input, and what to reserve for it."""
        limit, tokens = meter.limit, step.estimated_input_tokens
        cap = step.request.max_output_tokens if step.request else None
        output = cap if cap and 0 < cap <= OUTPUT_ALLOWANCE else OUTPUT_ALLOWANCE
        input_cost = output_cost = 0.0
        if limit.cost_usd is not None and step.request:
            input_cost = self._cost(meter, step, Usage(input_tokens=tokens, output_tokens=0))
            output_cost = (
                self._cost(meter, step, Usage(input_tokens=tokens, output_tokens=output)) - input_cost
            )
        if output != cap:  # a guess must not take the whole budget
            output = output if limit.tokens is None else min(output, limit.tokens // 2)
            output_cost = min(output_cost, (limit.cost_usd or 0.0) / 2)
        need = Spend(1, tokens, max(input_cost, _LEAST_COST))
        return need, Spend(1, tokens + output, input_cost + output_cost)

    def _price(self, step: Step, usage: Usage) -> float | None:
        provider = step.upstream.provider if step.upstream else None
        return self._pricer.cost(
            usage, model=step.model, requested_model=None, provider=provider, at=step.started_at
        )

    def _cost(self, meter: Meter, step: Step, usage: Usage) -> float:
        cost = self._price(step, usage)
        if cost is None:
            raise RefusalError(
                "budget",
                f"Steptape's budget '{meter.name}' caps cost, but the model {step.model} has no known price. "
                f'Give it one in steptape.toml: [prices."{step.model}"] with its input and output.',
            )
        return cost

    async def _unmetered(self, step: Step, budget: str, message: str) -> RefusalError:
        """The cause is in the settings, not in a session, so it is one alert for each model and day."""
        event = short_hash(budget, step.model, step.started_at // DAY_S)
        await self._alerts.once(event, "budget_unmetered", budget, step.place.session_id, message)
        return RefusalError("budget", message)

    async def _refusal(self, meter: Meter, step: Step, balance: Balance, need: Spend) -> RefusalError:
        session_id, spent, reserved = step.place.session_id, balance.spent, balance.reserved
        is_spent = meter.exceeded(spent, need)
        measure = is_spent or meter.exceeded(spent, reserved, need) or next(meter.caps())[0]
        figures = meter.figures(measure, Spend(spent.steps + reserved.steps, spent.tokens, spent.cost_usd))
        if measure != "steps" and getattr(spent, measure) < getattr(meter.limit, measure):
            figures += f" This request needs about {describe(measure, getattr(need, measure))} more"
            held = describe(measure, getattr(reserved, measure))
            figures += "." if is_spent else f", and calls in flight have reserved {held}."
        message = (
            f"Steptape's budget '{meter.name}' is used up. {figures} {meter.way_on(measure, session_id)}"
        )
        if is_spent and measure != "steps":  # or a smaller request, such as a restart, would still fit
            await self._sessions.stick(session_id, meter.cause, message)
        # One huge request must not use up the alert of a budget on which the others carry on.
        is_early = measure != "steps" and getattr(spent, measure) < getattr(meter.limit, measure) / 2
        event = f"{meter.cause}:early" if is_early and not meter.scope.session_id else meter.cause
        await self._alerts.once(event, "budget_exceeded", meter.name, session_id, message)
        return RefusalError("budget", message)

    async def _warn(self, meter: Meter, session_id: str, spent: Spend, used: Spend) -> None:
        budget = f"Steptape's budget '{meter.name}'"
        for measure, cap in meter.caps():
            after = getattr(spent, measure)
            before = after - getattr(used, measure)
            for share in meter.alert_at:
                if before < round(share * cap, 12) <= after:
                    message = f"{budget} has reached {share:.0%}. {meter.figures(measure, spent)}"
                    await self._alerts.once(
                        f"{meter.cause}:{share}", "budget_warning", meter.name, session_id, message
                    )
            if not meter.blocks and before <= cap < after:
                message = f"{budget} is exceeded. {meter.figures(measure, spent)}"
                await self._alerts.once(meter.cause, "budget_exceeded", meter.name, session_id, message)

    async def _open(self, meter: Meter, starts_session: bool) -> None:
        is_new = starts_session and meter.scope.session_id
        await self._ledger.open(meter.key, Spend() if is_new else await self._stored_spend(meter))

    async def _stored_spend(self, meter: Meter) -> Spend:
        return await self._recorder.recall(lambda store: store.spend(meter.scope), Spend())
