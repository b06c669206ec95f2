"""Each session's counters, labels and controls."""

import asyncio
import time
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.grouping.lines import Place
from steptape.proxy.live.base import Limit, LiveState, Space
from steptape.proxy.live.durable import Durable
from steptape.proxy.recorder import Recorder
from steptape.proxy.settings import Caps
from steptape.tracer.hashing import short_hash
from steptape.tracer.records import SessionRecord, new_id
from steptape.tracer.store.base import Progress, Store

DAY_S = 86_400


class SessionState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    owner: str | None = None
    run_limit: Limit = Limit()
    """From `steptape run`."""
    operator_limit: Limit = Limit()
    stopped_by: str | None = None
    stops: dict[str, str] = {}
    """The refusals that stick, by what caused them."""
    upstreams: dict[str, str] = {}
    generation: str = ""
    """Changes on delete, so that a name used again starts from nothing."""


_STATES = Space("session", SessionState, DAY_S)
_INDEXES = Space("indexes", int, DAY_S, capacity=20_000)
_LABELLED = Space("labelled", bool, DAY_S)
_DETACHED = Space("detached", str, DAY_S)


def limit_of(caps: Caps | None, otherwise: Limit = Limit()) -> Limit:  # noqa: B008 - frozen
    if caps is None:
        return otherwise
    return Limit(
        otherwise.steps if caps.max_steps is None else caps.max_steps,
        otherwise.tokens if caps.max_total_tokens is None else caps.max_total_tokens,
        otherwise.cost_usd if caps.max_cost_usd is None else caps.max_cost_usd,
    )


class Sessions:
    def __init__(self, store: Store, live: LiveState, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self._states = Durable(live, recorder, _STATES)
        self._indexes = live.counters(_INDEXES)
        self._labelled = live.table(_LABELLED)
        self._detached = Durable(live, recorder, _DETACHED)

    async def start(
        self,
        *,
        name: str | None = None,
        owner: str | None = None,
        caps: Caps | None = None,
        upstreams: Mapping[str, str] | None = None,
        replay_of: str | None = None,
        forked_at: int | None = None,
    ) -> str:
        """Make a session ahead of its first request, for a run or a replay."""
        session_id = await self.begin(owner)
        if caps or upstreams:
            state = SessionState(owner=owner, run_limit=limit_of(caps), upstreams=dict(upstreams or {}))
            await self._states.put(session_id, state, session_id)
        now = time.time()
        self._recorder.record(
            SessionRecord(
                id=session_id,
                created_at=now,
                name=name,
                owner=owner,
                replay_of=replay_of,
                forked_at=forked_at,
            )
        )
        return session_id

    async def begin(self, owner: str | None, turns_taken: int = 0) -> str:
        """A new id, of which the store need not be asked anything."""
        session_id = new_id()
        if owner:
            await self._states.put(session_id, SessionState(owner=owner), session_id)
        else:
            await self._states.cache(session_id, SessionState())
        await self._open_indexes(session_id, Progress(0, turns_taken))
        return session_id

    async def pin(self, name: str, owner: str | None) -> str:
        """The session that the app named. If that is another token's, it gets one of its own."""
        state = await self._states.get(name)
        if state is None:
            await self._states.add(name, SessionState(owner=owner), name)
            state = await self.state(name)
        return name if state.owner == owner or owner is None else await self.pin(f"{name}~{owner}", owner)

    async def state(self, session_id: str) -> SessionState:
        return await self._states.get(session_id, SessionState()) or SessionState()

    async def next_step(self, place: Place, state: SessionState) -> int:
        """It is above the step that it continues, even where proxies have had to count on their own."""
        previous = place.previous
        after = previous.step_index if previous and previous.line.session_id == place.session_id else None
        return await self._next(place.session_id, state, "step", 0 if after is None else after + 1)

    async def next_turn(self, session_id: str, at_least: int = 0) -> int:
        return await self._next(session_id, await self.state(session_id), "turn", at_least)

    async def label(self, labels: SessionRecord) -> None:
        """Record a session's labels, unless these very ones have been."""
        generation = (await self.state(labels.id)).generation
        if await self._labelled.add(short_hash(labels.id, generation, labels.user_id, labels.tags), True):
            self._recorder.record(labels)

    async def stop(self, session_id: str, by: str) -> None:
        """Refuse the session's further requests, until its limits are set again."""
        await self._states.put(session_id, replace(await self.state(session_id), stopped_by=by), session_id)

    async def set_limits(self, session_id: str, caps: Caps) -> None:
        """Put these in place of the session's own limits, and lift any stop."""
        state = await self.state(session_id)
        lifted = replace(
            state, operator_limit=limit_of(caps, state.operator_limit), stopped_by=None, stops={}
        )
        await self._states.put(session_id, lifted, session_id)

    async def stick(self, session_id: str, cause: str, message: str) -> None:
        state = await self.state(session_id)
        latest = dict([*state.stops.items(), (cause, message)][-16:])
        await self._states.put(session_id, replace(state, stops=latest), session_id)

    async def delete(self, session_id: str) -> None:
        await asyncio.to_thread(self._store.delete_session, session_id)
        await self._forget(session_id)

    async def delete_before(self, cutoff: float) -> None:
        for session_id in await asyncio.to_thread(self._store.delete_before, cutoff):
            await self._forget(session_id)

    async def detach(self, step_id: str) -> str:
        """Undo a wrong link: this step's agent, and those it started, become a session. Gives its id."""
        session_id = new_id()
        for agent_id in await asyncio.to_thread(self._store.detach, step_id, session_id):
            await self._detached.put(agent_id, session_id, session_id)
        return session_id

    async def detached_to(self, agent_id: str) -> str | None:
        return await self._detached.get(agent_id, "") or None

    async def _forget(self, session_id: str) -> None:
        await self._states.cache(session_id, SessionState(generation=new_id()))

    async def _next(self, session_id: str, state: SessionState, kind: str, at_least: int = 0) -> int:
        key, at_least = session_id + state.generation, 0 if state.generation else at_least
        while (index := await self._indexes.next(f"{kind}:{key}", at_least)) is None:
            stored = await self._recorder.recall(lambda store: store.progress(session_id), Progress(0, 0))
            await self._open_indexes(key, stored)
        return index

    async def _open_indexes(self, key: str, progress: Progress) -> None:
        await self._indexes.open(f"step:{key}", progress.next_step)
        await self._indexes.open(f"turn:{key}", progress.next_turn)
