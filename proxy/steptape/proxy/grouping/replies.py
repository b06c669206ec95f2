"""The replies that are waiting to be continued.

Identical agents file their replies under the same keys. Each request claims one reply, so fifty
identical runs stay fifty sessions.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.grouping.keys import Lookup
from steptape.proxy.grouping.lines import Link
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.recorder import Recorder
from steptape.proxy.sessions import DAY_S
from steptape.tracer.masking.redactor import Redactor

_LINKS = Space("links", Link, DAY_S)
_FILED = Space("filed", str, DAY_S, capacity=50_000)
_CLAIMS = Space("claims", int, DAY_S, capacity=20_000)
_CLAIMED_BY_KEY = Space("claimed", str, DAY_S)
_UNKNOWN = Space("unknown", bool, 600)
_IDENTICAL_RUNS = 4096
_INFERRED_WITHIN_S = 600
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Link).decode


class Found(Struct, frozen=True):
    link: Link
    lookup: Lookup
    is_first: bool
    """No other request has continued this reply."""


def stored_form(link: Link, redactor: Redactor) -> bytes:
    """Without the query, which the store keeps, redacted, with the step."""
    if redactor.active:
        link = _with_names_masked(link, redactor)
    return _encode(replace(link, line=replace(link.line, query=None)))


def _with_names_masked(link: Link, redactor: Redactor) -> Link:
    line, mask = link.line, redactor.text
    failures = tuple((mask(tool), count) for tool, count in line.streaks.failures)
    line = replace(
        line,
        agent=mask(line.agent),
        user_id=redactor.user(line.user_id),
        skill=line.skill and mask(line.skill),
        streaks=replace(line.streaks, failures=failures),
    )
    calls = [replace(it, name=mask(it.name), hands_to=it.hands_to and mask(it.hands_to)) for it in link.calls]
    return replace(link, line=line, calls=tuple(calls))


class Replies:
    def __init__(self, live: LiveState, recorder: Recorder) -> None:
        self._live, self._recorder = live, recorder
        self._links = live.table(_LINKS)
        self._filed = live.stacks(_FILED, _IDENTICAL_RUNS)
        self._claims = live.table(_CLAIMS)
        self._claimed_by_key = live.table(_CLAIMED_BY_KEY)
        self._unknown = live.table(_UNKNOWN)

    async def file(self, link: Link, keys: Sequence[int]) -> None:
        await self._links.put(link.step_id, link)
        await self._filed.push([str(key) for key in keys], link.step_id)

    async def get(self, step_id: str) -> Link | None:
        return await self._links.get(step_id)

    async def first_claim(self, step_id: str) -> int | None:
        """The mark that the first request to continue this reply left."""
        return await self._claims.get(step_id)

    async def claim(self, lookups: Iterable[Lookup], mark: int, now: float) -> Found | None:
        tried: list[Lookup] = []
        for lookup in lookups:
            if found := await self._claim_live(lookup, mark, now):
                # Without Valkey, a later reply that another proxy relayed is known only to the store.
                later = [each for each in tried if each.reply_index != lookup.reply_index]
                if later and await self._live.problem():
                    return await self._claim_stored(later, mark, now) or found
                return found if found.is_first else await self._rather_than(found, mark, now)
            tried.append(lookup)
        return await self._claim_forgotten(tried, mark, now) if tried else None

    async def _rather_than(self, continued: Found, mark: int, now: float) -> Found:
        """A reply that nothing has continued is the likelier one, as a twin's from before a restart."""
        lookup = continued.lookup
        other = await self._claim_live(lookup.if_continued, mark, now) if lookup.if_continued else None
        other = other or await self._claim_forgotten([lookup], mark, now)
        return other if other and other.is_first else continued

    async def _claim_forgotten(self, lookups: list[Lookup], mark: int, now: float) -> Found | None:
        """A few-shot prompt misses on every request, and should not cost a query each time."""
        key = str(lookups[0].key)
        if await self._unknown.get(key):
            return None
        found = await self._claim_stored(lookups, mark, now)
        if found is None or not found.is_first:
            await self._unknown.put(key, True)
        if found and not found.is_first:
            await self._links.put(found.link.step_id, found.link)
            await self._claimed_by_key.put(str(found.lookup.key), found.link.step_id)
        return found

    async def _claim_live(self, lookup: Lookup, mark: int, now: float) -> Found | None:
        key = str(lookup.key)
        continued = None
        while step_id := await self._filed.pop(key):
            link = await self._links.get(step_id)
            if link and await self._claim_one(link, lookup, mark, now):
                return Found(link, lookup, is_first=True)
            continued = continued or link
        if lookup.inferred:
            return None
        if continued:
            await self._claimed_by_key.put(key, continued.step_id)
        elif step_id := await self._claimed_by_key.get(key):
            continued = await self._links.get(step_id)
        return Found(continued, lookup, is_first=False) if continued else None

    async def _claim_stored(self, lookups: list[Lookup], mark: int, now: float) -> Found | None:
        keys = [lookup.key for lookup in lookups]
        stored = await self._recorder.recall(lambda store: store.links(keys), ())
        for lookup in lookups:
            continued = None
            for row in (row for row in stored if row.key == lookup.key):
                link = _decode(row.link)
                link = replace(link, line=replace(link.line, query=row.query))
                if not row.continued and await self._claim_one(link, lookup, mark, now):
                    await self._links.put(link.step_id, link)
                    return Found(link, lookup, is_first=True)
                continued = continued or link
            if continued and not lookup.inferred:
                return Found(continued, lookup, is_first=False)
        return None

    async def _claim_one(self, link: Link, lookup: Lookup, mark: int, now: float) -> bool:
        if lookup.inferred and now - link.ended_at > _INFERRED_WITHIN_S:
            return False
        claimed = await self._claims.add(link.step_id, mark)
        if claimed:
            await self._claimed_by_key.put(str(lookup.key), link.step_id)
        return claimed
