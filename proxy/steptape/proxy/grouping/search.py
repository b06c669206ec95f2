"""Finds the reply that a request continues, and claims it."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from steptape.proxy.grouping import keys
from steptape.proxy.grouping.fit import Candidate, Claim, Fit, choose, is_tied, weigh
from steptape.proxy.grouping.history import Said
from steptape.proxy.grouping.keys import Lookup
from steptape.proxy.grouping.names import FirstNames
from steptape.proxy.grouping.replies import Replies
from steptape.proxy.grouping.sender import Sender
from steptape.proxy.live.base import KeyNamespace
from steptape.proxy.live.durable import Facts
from steptape.proxy.sessions.restrictions import Restrictions
from steptape.proxy.values.placement import Link
from steptape.tracer.errors import UnavailableError
from steptape.tracer.hashing import short_hash

# A few-shot prompt misses on every request, and should not cost a query each time.
# A miss must expire before Valkey may drop a later reply that it would hide.
_NOT_STORED = KeyNamespace("not-stored", bool, 60)


class Found(Struct, frozen=True):
    fit: Fit | None = None
    inferred: bool = False
    unresolved: tuple[int, ...] = ()
    """The keys to try again once the store answers."""


class _Fits:
    """What one search has gathered: each reply once, as it fits best."""

    def __init__(self, said: Said, mine: Claim, restrictions: Restrictions) -> None:
        self._said, self._mine, self._restrictions = said, mine, restrictions
        self._fits: dict[str, Fit] = {}
        self._weighed: set[tuple[str, int, bool]] = set()
        self.tried: list[Lookup] = []

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            link, lookup = candidate.link, candidate.lookup
            if (mark := (link.step_id, lookup.index, lookup.kind == "same_prompt")) not in self._weighed:
                self._weighed.add(mark)
                is_stopped = self._restrictions.is_stopped(link.context.session_id)
                fit, earlier = (
                    weigh(candidate, self._said, self._mine, is_stopped),
                    self._fits.get(link.step_id),
                )
                if fit and (earlier is None or fit.level > earlier.level):
                    self._fits[link.step_id] = fit

    def ranked(self, *, may_cross: bool = False) -> Sequence[Fit]:
        return choose(self._fits.values(), self._said, may_cross=may_cross) if self._fits else ()

    def decisive(self) -> Fit | None:
        ranked = self.ranked()
        return ranked[0] if ranked and ranked[0].is_decisive else None


class Search:
    def __init__(self, facts: Facts, replies: Replies, names: FirstNames, restrictions: Restrictions) -> None:
        self._replies, self._names, self._restrictions = replies, names, restrictions
        self._live, self._known, self._not_stored = facts.live, facts.known, facts.live.table(_NOT_STORED)

    async def claim(self, said: Said, mine: Claim) -> Found:
        """Raises UnavailableError if the reply is unknown, and may be a stopped session's."""
        lost: set[str] = set()
        while True:
            fits = _Fits(said, mine, self._restrictions)
            is_decided = await self._gather_live(said, fits)
            unresolved = () if is_decided else await self._gather_stored(said.sender, fits)
            ranked, is_outrun = fits.ranked(may_cross=not is_decided), False
            for fit in ranked:
                link = fit.candidate.link
                if is_outrun and not fit.is_decisive:
                    break
                if link.context.user_id or await self._names.admit(said.sender, fit.session_id):
                    if await self._replies.claim(fit.candidate, mine) or link.step_id in lost:
                        return Found(fit, fit.is_guess or is_tied(fit, ranked, said))
                    lost.add(link.step_id)
                    is_outrun = True
            if not is_outrun:
                return Found(unresolved=unresolved)

    async def left_behind(self, sender: Sender, unresolved: Sequence[int]) -> list[Candidate]:
        """The sender's replies that could not be looked up earlier."""
        stored = await self._replies.stored([Lookup(key, "narrow") for key in unresolved])
        return [each for each in stored if sender.sent(each.link)]

    async def claim_the_only(self, candidates: Sequence[Candidate], mine: Claim) -> Link | None:
        own = [each for each in candidates if not each.claim]
        if len({each.link.step_id for each in own}) == 1 and await self._replies.claim(own[0], mine):
            return own[0].link
        return None

    async def newest(self, key: int) -> Link | None:
        lookup = Lookup(key, "narrow")
        found = await self._replies.live(lookup)
        if not found and not await self._not_stored.get(str(key)):
            try:
                if found := await self._replies.stored([lookup]):
                    await self._replies.add(found[0].link, [key])
                else:
                    await self._not_stored.put(str(key), True)
            except UnavailableError:
                if self._restrictions.may_be_stopped([key]):
                    raise
        return found[0].link if found else None

    async def _gather_live(self, said: Said, fits: _Fits) -> bool:
        """Whether the store need not be asked."""
        for lookup in keys.lookups(said):
            fits.tried.append(lookup)
            fits.add(await self._replies.live(lookup))
            if best := fits.decisive():
                # Without Valkey, a later reply that another proxy relayed is known only to the store.
                is_latest = best.candidate.lookup.index == fits.tried[0].index
                return (is_latest and (best.is_exact or best.is_proof)) or not await self._live.problem()
        return not fits.tried

    async def _gather_stored(self, sender: Sender, fits: _Fits) -> tuple[int, ...]:
        """Gives the keys that matter most if the store did not answer."""
        if sender.pin and await self._known.is_new_session(sender.pin):  # No other session's reply fits.
            return ()
        tried = fits.tried
        question = short_hash(
            sender.scope,
            sender.user,
            [each.key for each in tried if each.kind in ("narrow", "broad") or each.index < 0],
        )
        if await self._not_stored.get(question):
            return ()
        try:
            stored = await self._replies.stored([each for each in tried if each.kind != "broad"])
            fits.add(stored)
            if not fits.decisive():
                fits.add(
                    broad := await self._replies.stored([each for each in tried if each.kind == "broad"])
                )
                stored += broad
        except UnavailableError:
            is_refused_anyway = any(
                self._restrictions.is_stopped(fit.session_id) for fit in fits.ranked()[:1]
            )
            if not is_refused_anyway and self._restrictions.may_be_stopped([each.key for each in tried]):
                raise
            return tuple(
                [each.key for each in tried if each.index == tried[0].index and each.kind != "broad"]
            )
        if not fits.ranked(may_cross=True):
            await self._not_stored.put(question, True)
        return ()
