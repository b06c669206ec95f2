"""Requests that come again: an SDK's retry of a failed call, and a framework's restart after a refusal."""

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.grouping.agents import client_ids
from steptape.proxy.grouping.lines import Line, Place
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.relay.step import Step
from steptape.tracer.hashing import short_hash

RESTART_WITHIN_S = 5
# By what the request says of itself: it is a retry, it does not say, it is a first attempt.
_COUNTED_RETRY_WITHIN_S = 900
_RETRY_WITHIN_S = 70
_FRAMEWORK_RETRY_WITHIN_S = 10


class _Failure(Struct, frozen=True):
    at: float
    place: Place


class _Refusal(Struct, frozen=True):
    at: float
    step_id: str
    line: Line


_FAILURES = Space("failures", _Failure, _COUNTED_RETRY_WITHIN_S, capacity=2000)
_REFUSALS = Space("refusals", _Refusal, RESTART_WITHIN_S, capacity=2000)
_RESTARTED = Space("restarted", bool, RESTART_WITHIN_S * 2)


def repeat_key(step: Step) -> str:
    """Equal for the very same request from the same sender."""
    inbound = step.inbound
    body = xxhash.xxh3_64_intdigest(inbound.body)
    sender = (step.key_hash, inbound.caller.owner, inbound.session, step.user, client_ids(inbound.header))
    return short_hash(body, inbound.upstream_name, inbound.path, sender)


class Repeats:
    def __init__(self, live: LiveState) -> None:
        self._failures = live.stacks(_FAILURES, 1024)
        self._refusals = live.stacks(_REFUSALS, 1024)
        self._restarted = live.table(_RESTARTED)

    async def note_failure(self, step: Step) -> None:
        place = replace(
            step.place,
            results=(),
            step_index=step.index,
            linked_by="retry",
            inferred=False,
            starts_session=False,
        )
        await self._failures.push([repeat_key(step)], _Failure(step.ended_at, place))

    async def note_refusal(self, step: Step) -> None:
        keys = [str(opening) for opening in set(step.place.line.openings)]
        await self._refusals.push(keys, _Refusal(step.ended_at, step.id, step.place.line))

    async def retried(self, step: Step) -> Place | None:
        """The place of the failed call that this request repeats."""
        failure = await self._failures.pop(repeat_key(step))
        if failure is None:
            return None
        count = step.inbound.header.get("x-stainless-retry-count")
        within_s = {None: _RETRY_WITHIN_S, "0": _FRAMEWORK_RETRY_WITHIN_S}.get(count, _COUNTED_RETRY_WITHIN_S)
        return failure.place if step.started_at - failure.at <= within_s else None

    async def restarted(self, opening: int, now: float) -> Line | None:
        """The refused line whose first request this is. Each refusal is claimed at most once."""
        while (refusal := await self._refusals.pop(str(opening))) and now - refusal.at <= RESTART_WITHIN_S:
            if await self._restarted.add(refusal.step_id, True):
                return refusal.line
        return None
