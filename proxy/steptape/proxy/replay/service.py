"""Answers requests under /r/REPLAY/ from a recording, or lets them go live."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from steptape.client.replays import Drift, ReplayCounts, ReplayDetails
from steptape.proxy.live.base import Space
from steptape.proxy.live.durable import Durable
from steptape.proxy.relay.step import Step
from steptape.proxy.replay.cursor import Cursors, Served
from steptape.proxy.replay.fork import go_live
from steptape.proxy.replay.library import Library
from steptape.proxy.replay.misses import explain
from steptape.proxy.replay.plan import Options, Plan, make_plan
from steptape.proxy.replay.recording import Entry, Recording
from steptape.proxy.replay.tool_forms import is_within, ran_a_tool
from steptape.proxy.serving.access import Caller
from steptape.proxy.sessions import DAY_S
from steptape.proxy.settings import Caps
from steptape.tracer import matching
from steptape.tracer.errors import InputError, NotFoundError, RefusalError
from steptape.tracer.masking.redactor import SECRET_PATTERNS, Redactor
from steptape.tracer.matching import Form, Ignore
from steptape.tracer.records import Response, StepRecord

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
        return Durable(self._services.live, self._services.recorder, _PLANS, content=True)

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
        has_forked = replay.plan.from_step is not None and await self._cursors.total(replay.id, "live")
        if not has_forked:
            await self._judge_miss(replay, forms)
        await self._cursors.count(replay.id, "live")
        return None

    async def look_up(self, replay: Replay, forms: Sequence[Form]) -> Entry | None:
        """The same for a request with no effect, such as MCP's lists. It may be repeated, and never forks."""
        if entry := await self._serve(replay, forms):
            return entry
        if not replay.plan.is_strict:
            return None
        equals = [entry for form in forms for entry in replay.recording.equal_to(form)]
        return equals[-1] if equals else await self.take(replay, forms)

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
            replay.plan.recording,
            ReplayCounts(len(served), live, missed, len(unused)),
            tuple(await cursors.misses(replay.id)),
            tuple(one.drift for one in served if one.drift),
            tuple(entry.reference for entry in unused),
            replay.recording.uncovered,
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

    async def _judge_miss(self, replay: Replay, forms: Sequence[Form]) -> None:
        served = {one.step_id for one in await self._cursors.served(replay.id)}
        form, nearest = await asyncio.to_thread(replay.recording.nearest, forms, served)
        if not _is_at_fork(replay, nearest, served):
            miss = explain(form, nearest, replay.recording.ignore, self._shown)
            await self._cursors.note_miss(replay.id, miss)
            if replay.plan.on_miss == "fail":
                await self._cursors.count(replay.id, "missed")
                raise RefusalError("replay", miss.message)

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


def _is_at_fork(replay: Replay, nearest: Entry | None, served: set[str]) -> bool:
    """Before that point, a request with no match is a miss: nobody asked to pay for it."""
    if replay.plan.from_step is None:
        return False
    awaited = any(entry.step.kind == "model" for entry in _unused(replay, served))
    return not awaited or (nearest is not None and not replay.plan.serves(nearest))


def _unused(replay: Replay, served: set[str]) -> list[Entry]:
    """A tool that is answered from the recording makes none of the requests that it made when it ran."""
    entries = replay.recording.entries
    skipped = [entry.step for entry in entries if entry.step.id in served and ran_a_tool(entry.step)]
    return [
        entry
        for entry in entries
        if replay.plan.serves(entry)
        and entry.step.id not in served
        and not any(is_within(entry.step, tool) for tool in skipped)
    ]
