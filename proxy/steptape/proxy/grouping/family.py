"""The step that started an agent, from a client's headers or from text that passed between the two."""

from collections.abc import Sequence

from steptape.proxy.grouping.lines import Link
from steptape.proxy.grouping.offers import RECENT_S, Match, Offer, matches_in, the_only
from steptape.proxy.grouping.replies import Replies
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.sessions import DAY_S
from steptape.tracer.conversation import Request
from steptape.tracer.hashing import short_hash

_OFFERS = Space("offers", Offer, RECENT_S, capacity=2000)
_TAKEN = Space("taken", bool, RECENT_S)
_THREADS = Space("threads", str, DAY_S)
_OFFERS_KEPT = 256


class Family:
    def __init__(self, live: LiveState, replies: Replies) -> None:
        self._replies = replies
        self._offers = live.stacks(_OFFERS, _OFFERS_KEPT)
        self._taken = live.table(_TAKEN)
        self._threads = live.table(_THREADS)

    async def offer(self, scopes: Sequence[str], offer: Offer) -> None:
        await self._offers.push(scopes, offer)

    async def note_thread(self, owner: str | None, thread: str, step_id: str) -> None:
        await self._threads.put(short_hash(owner, thread), step_id)

    async def latest_of_thread(self, owner: str | None, thread: str) -> Link | None:
        step_id = await self._threads.get(short_hash(owner, thread))
        return await self._replies.get(step_id) if step_id else None

    async def parent(self, request: Request, scope: str, maker: int, now: float) -> tuple[Link, Match] | None:
        matches = matches_in(request, await self._offers.items(scope), maker, now)
        standing = [match for match in matches if await self._stands(match.offer)]
        untaken = [match for match in standing if not await self._taken.get(_key(match.offer))]
        match = the_only(untaken or standing)
        link = await self._replies.get(match.offer.step_id) if match else None
        if match is None or link is None:
            return None
        await self._taken.put(_key(match.offer), True)
        return link, match

    async def _stands(self, offer: Offer) -> bool:
        """A call starts an agent only while it is waiting for its result."""
        is_call = offer.evidence in ("tool_argument", "handoff")
        return not is_call or await self._replies.first_claim(offer.step_id) is None


def _key(offer: Offer) -> str:
    return short_hash(offer.step_id, offer.text)
