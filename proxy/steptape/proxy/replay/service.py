"""Answers requests under /r/REPLAY/ from a recording, or lets them go live."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from steptape.client.replays import Drift, ReplayCounts, ReplayDetails
from steptape.proxy.access import Caller
from steptape.proxy.live.base import DAY_S, KeyNamespace
from steptape.proxy.live.durable import Facts
from steptape.proxy.replay.cursor import Cursors, Served
from steptape.proxy.replay.fork import go_live
from steptape.proxy.replay.library import Library
from steptape.proxy.replay.misses import explain
from steptape.proxy.replay.plan import Options, Plan, make_plan
from steptape.proxy.replay.recording import Entry, Recording
from steptape.proxy.replay.tool_forms import is_within, ran_a_tool, tool_form
from steptape.proxy.sessions.service import Sessions
from steptape.proxy.settings import Caps
from steptape.proxy.transport.inbound import Inbound
from steptape.proxy.values.steps import Parsed, Placed, Recorded
from steptape.proxy.values.tool_runs import ToolRun
from steptape.tracer import matching
from steptape.tracer.errors import InputError, NotFoundError, RefusalError, UnavailableError
from steptape.tracer.masking.credentials import redactor_of
from steptape.tracer.masking.redactor import SECRET_PATTERNS, Redactor
from steptape.tracer.matching import Form, Ignore
from steptape.tracer.store.base import Store

_PLANS = KeyNamespace("replay", Plan, DAY_S)
_NO_REPLAYS = KeyNamespace("no-replays", bool, DAY_S)


class Replay(Struct, frozen=True):
    id: str
    """Also the id of the session that it makes."""
    plan: Plan
    recording: Recording


class Replays:
    def __init__(self, store: Store, facts: Facts, sessions: Sessions, ignore: Sequence[str]) -> None:
        self._store, self._sessions, self._ignore = store, sessions, ignore
        self._reader, self._redactor = facts.reader, facts.recorder.redactor
        self._library = Library()
        self._plans = facts.table(_PLANS, content=True)
        self._no_replays = facts.live.table(_NO_REPLAYS)
        self._cursors = Cursors(facts.live)

    @cached_property
    def secrets(self) -> Redactor:
        """What masks a tape. A request is masked alike, so that a masked tape still matches it."""
        return Redactor(SECRET_PATTERNS)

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
        steps = await self._reader.run_slow(lambda store: store.steps(session_id))
        options = structs.replace(options, ignore=[*self._ignore, *options.ignore])
        plan = make_plan(session_id, steps, options, owner)
        recording = await self._library.get(self._store, plan)
        if not recording.entries and steps:
            raise InputError(
                f"Session {session_id} has no reply to serve. Either its app received none, "
                "or it was recorded with keep_content = false."
            )
        plan.check_texts(recording)
        replay_id = await self._sessions.start(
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
        return Replay(replay_id, plan, await self._library.get(self._store, plan))

    async def named_by(self, inbound: Inbound) -> Replay | None:
        """For a tool's run, a replay's id counts under /s/ too: STEPTAPE_SESSION does not say which it is."""
        if not inbound.session:
            return None
        if inbound.is_replay:
            return await self.find(inbound.session, inbound.caller)
        key = f"{inbound.caller.owner or ''}/{inbound.session}"
        if await self._no_replays.get(key):
            return None
        try:
            return await self.find(inbound.session, inbound.caller)
        except NotFoundError:
            await self._no_replays.put(key, True)
        except UnavailableError:  # A replay's tools must not run for real.
            if (await self._sessions.state(inbound.session)).is_replay:
                raise
        return None

    async def answer(self, placed: Placed) -> Recorded | Placed:
        """The recorded reply, or the request to send live with a fork's edits. A miss is a RefusalError."""
        inbound = placed.parsed.inbound
        replay = await self.find(inbound.session or "", inbound.caller)
        if entry := await self._take(replay, list(self._forms(placed.parsed, replay.recording))):
            return Recorded(entry.response, entry.step, replay.plan.paced)
        return await go_live(placed, replay.plan, replay.recording, self._reader)

    async def answer_tool_run(self, run: ToolRun, *, is_lookup: bool = False) -> Entry | None:
        """None means that it runs for real. A miss is a RefusalError."""
        if run.placement.replay is None:
            return None
        replay = await self.find(run.placement.replay, run.inbound.caller)
        forms = list(self._tool_forms(run, replay.recording))
        return await (self._look_up if is_lookup else self._take)(replay, forms)

    async def _take(self, replay: Replay, forms: Sequence[Form]) -> Entry | None:
        """Serve, count as live, or refuse one request of any kind. `forms` are its masked forms."""
        if entry := await self._serve(replay, forms):
            return entry
        has_forked = replay.plan.from_step is not None and await self._cursors.total(replay.id, "live")
        if not has_forked:
            await self._judge_miss(replay, forms)
        await self._cursors.count(replay.id, "live")
        return None

    async def _look_up(self, replay: Replay, forms: Sequence[Form]) -> Entry | None:
        """The same for a request with no effect, such as MCP's lists. It may be repeated, and never forks."""
        if entry := await self._serve(replay, forms):
            return entry
        if not replay.plan.is_strict:
            return None
        equals = [entry for form in forms for entry in replay.recording.equal_to(form)]
        return equals[-1] if equals else await self._take(replay, forms)

    async def served(self, replay: Replay) -> set[str]:
        """The ids of the recorded steps that it has used up."""
        return {one.step_id for one in await self._cursors.served(replay.id)}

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
            replay.recording.routes,
        )

    def _forms(self, parsed: Parsed, recording: Recording) -> Iterator[Form]:
        method, sent = parsed.inbound.method, (parsed.inbound.kept_path(), parsed.inbound.body)
        for path, body in dict.fromkeys(self._as_recorded(*sent, recording)):
            if parsed.wire and parsed.request and (path, body) == sent and not parsed.credentials.repeated:
                yield matching.model_form(parsed.wire.name, path, parsed.request)
            else:
                yield matching.request_form(method, path, body)

    def _tool_forms(self, run: ToolRun, recording: Recording) -> Iterator[Form]:
        for _, body in dict.fromkeys(self._as_recorded("", run.body, recording)):
            yield tool_form(run.server, body)

    def _as_recorded(self, path: str, body: bytes, recording: Recording) -> Iterator[tuple[str, bytes]]:
        """The request as it would be stored now, and as it would be in a masked tape.

        A recording from an older version, or from other settings, may have some of its credentials whole.
        """
        found = self._redactor.credentials_in(b"%b %b" % (path.encode(), body))
        absent = [secret for secret in found if not recording.holds(secret)]
        for secrets in dict.fromkeys([tuple(found), tuple(absent), ()]):
            masked = _masked(redactor_of(secrets), path, body) if secrets else (path, body)
            yield masked
            for redactor in (self._redactor.configured, self.secrets) if recording.has_masks else ():
                yield (masked := _masked(redactor, *masked))

    async def _judge_miss(self, replay: Replay, forms: Sequence[Form]) -> None:
        served = await self.served(replay)
        form, nearest = await asyncio.to_thread(replay.recording.nearest, forms, served)
        if not _is_at_fork(replay, nearest, served):
            miss = explain(form, nearest, replay.recording.ignore, self._shown)
            await self._cursors.note_miss(replay.id, miss)
            if replay.plan.on_miss == "fail":
                await self._cursors.count(replay.id, "missed")
                raise RefusalError("replay", miss.message)

    def _shown(self, text: str) -> str:
        """Differences end up in errors, CI logs and the store."""
        return self.secrets.text(self._redactor.text(text))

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


def _masked(redactor: Redactor, path: str, body: bytes) -> tuple[str, bytes]:
    return redactor.path(path), redactor.body(body)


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
        and entry.is_awaited
        and not any(is_within(entry.step, tool) for tool in skipped)
    ]
