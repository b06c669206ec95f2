"""Finds a tool run's session and its recorded answer, and records it."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from steptape.proxy.grouping.open_calls import Sought, scope_of
from steptape.proxy.live.base import Space
from steptape.proxy.relay.inbound import Inbound
from steptape.proxy.replay.recording import Entry
from steptape.proxy.replay.service import Replay
from steptape.proxy.replay.tool_forms import tool_form
from steptape.proxy.sessions import DAY_S
from steptape.proxy.tools.runs import Ending, Seat, ToolRun, record_of
from steptape.tracer.errors import NotFoundError
from steptape.tracer.matching import Form
from steptape.tracer.records import SessionRecord

if TYPE_CHECKING:
    from steptape.proxy.services import Services

_NO_REPLAYS = Space("no-replays", bool, DAY_S)
_PATIENCE_S = 5


class ToolSteps:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._no_replays = services.live.table(_NO_REPLAYS)

    async def replay_of(self, inbound: Inbound) -> Replay | None:
        """A replay's id counts under /s/ too: STEPTAPE_SESSION does not say which it is."""
        if not inbound.session:
            return None
        key = scope_of(inbound.caller.owner, inbound.session)
        if not inbound.is_replay and await self._is_no_replay(key):
            return None
        try:
            return await self._services.replays.find(inbound.session, inbound.caller)
        except NotFoundError:
            if inbound.is_replay:
                raise
        with self._services.faults.survived("linking"):
            await self._no_replays.put(key, True)
        return None

    async def place(self, run: ToolRun, *, has_ended: bool = False) -> None:
        inbound, replay = run.inbound, await self.replay_of(run.inbound)
        day = time.strftime(f"{'tools' if run.tool else 'other'}-%Y-%m-%d", time.gmtime(run.started_at))
        run.seat = Seat(
            session_id=inbound.session or day,
            is_loose=not inbound.session,
            replay=replay.id if replay else None,
        )
        with self._services.faults.survived("linking"):
            if not replay and (inbound.session or run.tool):
                pin = await self._services.sessions.pin(run.seat.session_id, inbound.caller.owner)
                run.seat = replace(run.seat, session_id=pin)
            if run.tool and not await self._join(run, run.tool, has_ended):
                await self._label(run)

    async def recorded(self, run: ToolRun, *, is_lookup: bool = False) -> Entry | None:
        """None means that it runs for real. A miss is a RefusalError."""
        if run.seat.replay is None:
            return None
        replays = self._services.replays
        replay = await replays.find(run.seat.replay, run.inbound.caller)
        forms = list(self._forms(run, replay))
        return await (replays.look_up if is_lookup else replays.take)(replay, forms)

    def record(self, run: ToolRun, ending: Ending) -> None:
        with self._services.faults.survived("recording"):
            record, masking = record_of(run, ending), run.masking()
            self._services.recorder.record(masking.record(record) if masking else record)

    async def _is_no_replay(self, key: str) -> bool:
        with self._services.faults.survived("linking"):
            return bool(await self._no_replays.get(key))
        return False

    async def _join(self, run: ToolRun, tool: str, has_ended: bool) -> bool:
        seat = run.seat
        sought = Sought(
            kind=run.kind,
            scope=scope_of(run.inbound.caller.owner, None if seat.is_loose else seat.session_id),
            server=run.server,
            name=tool,
            arguments=run.arguments,
            started_at=run.started_at,
            has_ended=has_ended,
        )
        if joined := await self._services.linker.open_calls.claim(sought):
            line = joined.link.line
            run.seat = Seat(
                session_id=line.session_id,
                replay=seat.replay or (line.session_id if joined.in_replay else None),
                line=line,
                call=(joined.link.step_id, joined.position),
                linked_by="tool_call",
                is_guess=joined.is_guess,
                approved=joined.approved,
            )
        return joined is not None

    async def _label(self, run: ToolRun) -> None:
        """No model call has said whose session this is."""
        labels = SessionRecord(
            id=run.seat.session_id,
            created_at=run.started_at,
            name="Tool calls with no model call" if run.seat.is_loose else None,
            owner=run.inbound.caller.owner,
        )
        await self._services.sessions.label(labels)

    def _forms(self, run: ToolRun, replay: Replay) -> Iterator[Form]:
        """The request as it would have been stored, and then as it would be in a masked tape."""
        services, masking = self._services, run.masking()
        body = masking.body(run.body) if masking else run.body
        yield tool_form(run.server, body)
        redactors = (services.recorder.redactor, services.replays.secrets)
        for redactor in redactors if replay.recording.has_masks else ():
            if (masked := redactor.body(body)) != body:
                yield tool_form(run.server, body := masked)


def patience_s(entry: Entry) -> float:
    """The app gave up on this recorded call. Given this long, its timeout will strike again."""
    return (entry.step.latency_ms or 0) / 1000 + _PATIENCE_S
