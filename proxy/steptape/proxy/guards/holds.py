"""A reply that is kept from the app while a person decides on its calls."""

import time

from msgspec import Struct

from steptape.proxy.grouping.lines import Place
from steptape.proxy.grouping.repeats import repeat_key
from steptape.proxy.guards.approvals import Approvals
from steptape.proxy.guards.policy import Ruling
from steptape.proxy.guards.service import calls_to_judge
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.relay.downstream import Downstream
from steptape.proxy.relay.inbound import AppGoneError
from steptape.proxy.relay.outcome import calls_of
from steptape.proxy.relay.step import Step
from steptape.tracer.conversation import Usage
from steptape.tracer.records import ApprovalRecord, Response
from steptape.tracer.sizes import Sizes

# An SDK that timed out just before the approval did comes back within this time.
_RETRY_GAP_S = 10


class _Parked(Struct, frozen=True, kw_only=True):
    """A held reply whose app has gone, kept for that app's retry."""

    step_id: str
    place: Place
    pin: str | None
    sizes: Sizes
    usage: Usage | None
    response: Response
    sent_body: bytes | None
    hides_usage: bool
    denials: int
    rulings: list[Ruling]
    approvals: list[ApprovalRecord]


class Holds:
    def __init__(self, live: LiveState, approvals: Approvals) -> None:
        self._approvals = approvals
        space = Space("parked", _Parked, approvals.timeout_s + _RETRY_GAP_S, capacity=500, strict=True)
        self._parked = live.stacks(space, depth=64)

    async def rejoin(self, step: Step) -> Response | None:
        """If this request is the retry of a held one, make it that step, and give the reply again."""
        parked = await self._parked.pop(repeat_key(step))
        if parked is None:
            return None
        step.id, step.place, step.pin, step.sizes = parked.step_id, parked.place, parked.pin, parked.sizes
        step.sent_body, step.hides_usage, step.usage = parked.sent_body, parked.hides_usage, parked.usage
        step.denials, step.rulings, step.approvals = parked.denials, parked.rulings, parked.approvals
        step.held_until, step.was_sent = parked.approvals[0].expires_at, True
        return parked.response

    async def wait(self, step: Step, app: Downstream) -> None:
        """Turns each `ask` among the step's rulings into `allow` or `deny`."""
        transfer, wire = step.transfer, step.wire
        assert transfer and wire
        step.approvals = step.approvals or await self._ask(step)
        try:
            async with app.while_connected():
                await transfer.flush()
                refused = await self._approvals.wait(step.approvals, lambda: transfer.keep_alive(wire))
        except AppGoneError:
            await self._park(step, transfer.received)
            raise
        calls = calls_of(step)
        denied = calls_to_judge(step.reply).index(calls[refused[0].position]) if refused else None
        step.rulings = [
            refused[1] if refused and number == denied else Ruling("allow")
            for number in range(len(step.rulings))
        ]
        step.approved = [] if refused else [calls[approval.position] for approval in step.approvals]
        step.held_until, step.ended_at = None, time.time()

    async def _ask(self, step: Step) -> list[ApprovalRecord]:
        assert step.held_until
        judged = [(position, call) for position, call in enumerate(calls_of(step)) if not call.by_provider]
        return [
            await self._approvals.ask(
                step.place.session_id, step.id, position, call, ruling.rule, step.held_until
            )
            for (position, call), ruling in zip(judged, step.rulings, strict=True)
            if ruling.action == "ask"
        ]

    async def _park(self, step: Step, response: Response) -> None:
        parked = _Parked(
            step_id=step.id,
            place=step.place,
            pin=step.pin,
            sizes=step.sizes,
            usage=step.usage,
            response=response,
            sent_body=step.sent_body,
            hides_usage=step.hides_usage,
            denials=step.denials,
            rulings=step.rulings,
            approvals=step.approvals,
        )
        await self._parked.push([repeat_key(step)], parked)
