"""Answers requests under /r/REPLAY/ from a recording, or lets them go live."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from steptape.client.replays import Drift, ReplayCounts, ReplayDetails
from steptape.proxy.access import Caller
from steptape.proxy.live.base import Space
from steptape.proxy.live.durable import Durable
from steptape.proxy.replay.cursor import Cursors, Served
from steptape.proxy.replay.fork import go_live
from steptape.proxy.replay.library import Library
from steptape.proxy.replay.misses import explain
from steptape.proxy.replay.plan import Options, Plan, make_plan
from steptape.proxy.replay.recording import Entry, Recording
from steptape.proxy.sessions import DAY_S
from steptape.proxy.settings import Caps
from steptape.proxy.step import Step
from steptape.tracer import matching
from steptape.tracer.errors import InputError, NotFoundError, RefusalError
from steptape.tracer.matching import Form, Ignore
from steptape.tracer.records import Response, StepRecord
from steptape.tracer.redaction import SECRET_PATTERNS, Redactor

if TYPE_CHECKING:
    from steptape.proxy.services import Services

_PLANS = Space("replay", Plan, DAY_S)


class Recorded(Struct, frozen=True):
    response: Response
    paced: bool
    step: StepRecord
    """The recorded step, without its exchange."""


class Replay(Struct, frozen=True):
    id: str
    """Also the id of the session that it makes."""
    plan: Plan
    recording: Recording


class Replays:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._library = Library()

    @cached_property
    def secrets(self) -> Redactor:
        """What masks a tape. A request is masked alike, so that a masked tape still matches it."""
        return Redactor(SECRET_PATTERNS)

    @cached_property
    def _plans(self) -> Durable[Plan]:
        return Durable(self._services.live, self._services.recorder, _PLANS)

    @cached_property
    def _cursors(self) -> Cursors:
        return Cursors(self._services.live)

    async def create(
        self,
        session_id: str,
        options: Options,
        *,
        owner: str | None = None,
        name: str | None = None,
        caps: Caps | None = None,
        upstreams: Mapping[str, str] | None = None,
    ) -> str:
        services = self._services
        steps = await asyncio.to_thread(services.store.steps, session_id)
        options = structs.replace(options, ignore=[*services.settings.replay.ignore, *options.ignore])
        plan = make_plan(session_id, steps, options, owner)
        if not (await self._library.get(services.store, plan)).entries and steps:
            raise InputError(
                f"Session {session_id} has no reply to serve. Either its app received none, "
                "or it was recorded with keep_content = false."
            )
        replay_id = await services.sessions.start(
            name=name,
            owner=owner,
            caps=caps,
            upstreams=upstreams,
            replay_of=session_id,
            forked_at=plan.from_step,
        )
        await self._plans.put(replay_id, plan, replay_id)
        await self._cursors.open(replay_id)
        return replay_id

    async def find(self, replay_id: str, caller: Caller) -> Replay:
        plan = await self._plans.get(replay_id)
        if plan is None or caller.owner not in (None, plan.owner):
            raise NotFoundError(
                f"There is no replay {replay_id!r}. `steptape replay` or POST /api/replays makes one."
            )
        return Replay(replay_id, plan, await self._library.get(self._services.store, plan))

    async def answer(self, step: Step) -> Recorded | None:
        """None means that the request goes live, with a fork's changes made. A miss is a RefusalError."""
        replay = await self.find(step.inbound.session or "", step.inbound.caller)
        if entry := await self.take(replay, list(self._forms(step, replay.recording))):
            return Recorded(entry.response, replay.plan.paced, entry.step)
        await go_live(step, replay.plan, replay.recording, self._services.store)
        return None

    async def take(self, replay: Replay, forms: Sequence[Form]) -> Entry | None:
        """Serve, count as live, or refuse one request of any kind. `forms` are its ever more masked forms."""
        if entry := await self._serve(replay, forms):
            return entry
        served = {one.step_id for one in await self._cursors.served(replay.id)}
        form, nearest = await asyncio.to_thread(replay.recording.nearest, forms, served)
        if not await self._is_past_fork(replay, nearest, served):
            miss = explain(form, nearest, replay.recording.ignore, self._shown)
            await self._cursors.note_miss(replay.id, miss)
            if replay.plan.on_miss == "fail":
                await self._cursors.count(replay.id, "missed")
                raise RefusalError("replay", miss.message)
        await self._cursors.count(replay.id, "live")
        return None

    async def details(self, replay: Replay) -> ReplayDetails:
        cursors = self._cursors
        if not await cursors.is_open(replay.id):
            raise NotFoundError(
                f"The figures of replay {replay.id} are gone: they last for a day, or until the server stops."
            )
        served = await cursors.served(replay.id)
        unused = _unused(replay, {one.step_id for one in served})
        live, missed = await cursors.total(replay.id, "live"), await cursors.total(replay.id, "missed")
        return ReplayDetails(
            ReplayCounts(len(served), live, missed, len(unused)),
            tuple(await cursors.misses(replay.id)),
            tuple(one.drift for one in served if one.drift),
            tuple(entry.reference for entry in unused),
        )

    def _forms(self, step: Step, recording: Recording) -> Iterator[Form]:
        """The request as it would have been stored, and then as it would be in a masked tape."""
        method, path, body = step.inbound.method, step.inbound.kept_path(), step.inbound.body
        if credentials := step.masking(body):
            body = credentials.body(body)
        if step.wire and step.request:
            yield matching.model_form(step.wire.name, path, step.request)
        else:
            yield matching.raw_form(method, path, body)
        for redactor in (self._services.recorder.redactor, self.secrets) if recording.has_masks else ():
            masked = redactor.path(path), redactor.body(body)
            if masked != (path, body):
                path, body = masked
                yield matching.request_form(method, path, body)

    def _shown(self, text: str) -> str:
        """Differences end up in errors, CI logs and the store."""
        return self.secrets.text(self._services.recorder.redactor.text(text))

    async def _serve(self, replay: Replay, forms: Sequence[Form]) -> Entry | None:
        recording = replay.recording
        for loosely in (False, True) if recording.ignore else (False,):
            for form in forms:
                found = recording.like(form) if loosely else recording.equal_to(form)
                if entry := await self._cursors.claim(replay.id, filter(replay.plan.serves, found)):
                    difference = loosely and matching.first_difference(
                        entry.form, form, Ignore(), self._shown
                    )
                    drift = Drift(entry.reference, difference) if difference else None
                    await self._cursors.note_served(replay.id, Served(entry.step.id, drift))
                    return entry
        return None

    async def _is_past_fork(self, replay: Replay, nearest: Entry | None, served: set[str]) -> bool:
        """Before that point, a request with no match is a miss: nobody asked to pay for it."""
        if replay.plan.from_step is None:
            return False
        if nearest and not replay.plan.serves(nearest):
            return True
        awaited = any(entry.step.kind == "model" for entry in _unused(replay, served))
        return not awaited or await self._cursors.total(replay.id, "live") > 0


def _unused(replay: Replay, served: set[str]) -> list[Entry]:
    return [e for e in replay.recording.entries if replay.plan.serves(e) and e.step.id not in served]
