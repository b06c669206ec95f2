"""What happens to an MCP message, whichever transport carries it.

A transport calls `begin`. Unless that gives the answer, it forwards the message, and then calls `end`.
"""

import asyncio
import hashlib
import time
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.live.base import Space
from steptape.proxy.mcp.catalog import Catalog
from steptape.proxy.mcp.gate import Gate, Tick
from steptape.proxy.relay.inbound import AppGoneError, Inbound
from steptape.proxy.replay.recording import Entry
from steptape.proxy.tools.runs import JSON, Ending, Seat, ToolRun
from steptape.proxy.tools.steps import ToolSteps, patience_s
from steptape.tracer import jsontext
from steptape.tracer.errors import RefusalError
from steptape.tracer.formats import mcp
from steptape.tracer.records import Response, elapsed_ms

if TYPE_CHECKING:
    from steptape.proxy.services import Services

CANCELLED = "The client gave up on the request."
_POLL_S = 0.1
_ROUNDS = Space("mcp-rounds", Seat, 3600, strict=True)
_CANCELS = Space("mcp-cancels", float, 600)


class Visit(Struct):
    """One message from the client."""

    server: str
    message: mcp.Message
    run: ToolRun

    @classmethod
    def of(cls, inbound: Inbound, server: str, body: bytes) -> "Visit":
        message = mcp.read(body)
        run = ToolRun(
            inbound=inbound,
            body=body,
            label=message.label,
            server=server,
            tool=message.name or None if message.method == mcp.CALL_TOOL else None,
            arguments=message.arguments,
            traceparent=message.traceparent,
        )
        return cls(server, message, run)


class Core:
    def __init__(self, services: "Services", steps: ToolSteps) -> None:
        self._services, self.steps = services, steps
        validates = services.settings.tools.validate_arguments
        self._catalog = Catalog(services.live, services.recorder, services.alerts, keeps_schemas=validates)
        self._gate = Gate(services, self._catalog)
        self._rounds = services.live.stacks(_ROUNDS, depth=64)
        self._cancels = services.live.table(_CANCELS)
        self.is_guarded = services.guards.policy.is_active

    async def begin(self, visit: Visit, tick: Tick | None = None) -> Response | None:
        """Steptape's own answer, or None if the server is to give one. `tick` is called during a wait."""

        async def keep_waiting() -> None:
            if await self._is_cancelled(visit):
                raise AppGoneError
            if tick:
                await tick()

        if not visit.message.is_recorded:
            return await self._unrecorded(visit)
        try:
            return await self._decide(visit, keep_waiting)
        except RefusalError as refusal:
            return await self._refuse(visit, refusal)
        except (AppGoneError, asyncio.CancelledError) as leaving:
            if visit.run.seat.session_id:
                await self.end(visit, None, elapsed_ms(visit.run.started_at))
            if isinstance(leaving, asyncio.CancelledError):
                raise
            return Response(200, JSON, mcp.error_for(visit.message, CANCELLED))

    async def end(
        self, visit: Visit, response: Response | None, latency_ms: float, problem: str | None = None
    ) -> bytes | None:
        """Record how it went; with no response and no problem, the client gave up. Gives any new body."""
        if not visit.message.is_recorded:
            return None
        with self._services.faults.survived("recording an MCP request"):
            if response is None and (problem is None or await self._is_cancelled(visit)):
                self.steps.record(visit.run, _aborted(latency_ms))
            elif response is None:
                error = Response(502, JSON, mcp.error_for(visit.message, problem or ""))
                self.steps.record(visit.run, _failure(latency_ms, problem or "", error))
            else:
                return await self._answered(visit, response, latency_ms)
        return None

    async def _unrecorded(self, visit: Visit) -> Response | None:
        """A notification, a ping, or the client's answer to a request of the server's."""
        message, run = visit.message, visit.run
        if cancelled := message.cancels:
            with self._services.faults.survived("noting a cancellation"):
                await self._cancels.put(_request_key(visit, cancelled), time.time())
        replay = await self.steps.replay_of(run.inbound)
        if run.body and (replay or self.is_guarded) and (why := mcp.ambiguity(run.body)):
            return _error(visit, RefusalError("replay" if replay else "tool", _cannot_check(why)))
        if replay is None or not replay.plan.is_strict:
            return None
        if message.method == mcp.PING and message.is_request:
            return Response(200, JSON, mcp.result_for(message, {}))
        if message.is_request:
            return _error(visit, RefusalError("replay", f"A replay cannot serve {message.method}."))
        return Response(202, (), b"")

    async def _decide(self, visit: Visit, tick: Tick) -> Response | None:
        message, run = visit.message, visit.run
        await self._place(visit)
        if self.is_guarded and (why := mcp.ambiguity(run.body)):
            raise RefusalError("tool", _cannot_check(why))
        entry = await self.steps.recorded(run, is_lookup=message.is_lookup)
        if entry and not await self._needs_real_handshake(visit):
            return await self._replay(visit, entry, tick)
        if run.tool:
            await self._gate.admit(run, run.tool, tick)
        run.started_at = time.time()
        return None

    async def _place(self, visit: Visit) -> None:
        run, state = visit.run, visit.message.resumes
        if run.tool and state is not None:
            with self._services.faults.survived("linking"):
                if seat := await self._rounds.pop(_round_key(visit, state)):
                    run.seat = seat
                    return
        await self.steps.place(run)

    async def _needs_real_handshake(self, visit: Visit) -> bool:
        """A fork will call the real server, which serves only clients that have greeted it."""
        if visit.message.method != mcp.INITIALIZE:
            return False
        replay = await self.steps.replay_of(visit.run.inbound)
        return replay is not None and not replay.plan.is_strict

    async def _replay(self, visit: Visit, entry: Entry, tick: Tick) -> Response:
        recorded, step, message = entry.response, entry.step, visit.message
        if step.status == "aborted":
            for _ in range(round(patience_s(entry) / _POLL_S)):
                await tick()
                await asyncio.sleep(_POLL_S)
        if mcp.read(recorded.body).is_response:
            response = Response(recorded.status, JSON, mcp.readdressed(recorded.body, message))
        else:
            response = Response(recorded.status, JSON, mcp.error_for(message, step.error or CANCELLED))
        ending = await self._ending(visit, response, elapsed_ms(visit.run.started_at))
        if step.refusal:
            ending = replace(ending, status="refused", refusal=step.refusal)
        self.steps.record(visit.run, replace(ending, replayed=True))
        return response

    async def _refuse(self, visit: Visit, refusal: RefusalError) -> Response:
        run, response = visit.run, _error(visit, refusal)
        if refusal.kind == "replay":
            await self._say_uncovered(visit, refusal)
        elif run.tool:
            response = replace(response, status=200, body=mcp.tool_failure_for(visit.message, str(refusal)))
        ending = _failure(elapsed_ms(run.started_at), str(refusal), None)
        self.steps.record(run, replace(ending, status="refused", refusal=refusal.kind, delivered=response))
        return response

    async def _say_uncovered(self, visit: Visit, refusal: RefusalError) -> None:
        """Many clients drop a server that fails to start, and say nothing."""
        session_id = visit.run.seat.session_id
        message = f"This replay does not cover the MCP server {visit.server}. {refusal}"
        await self._services.alerts.once(
            f"{session_id}:{visit.server}", "replay_uncovered", visit.server, session_id, message
        )

    async def _answered(self, visit: Visit, response: Response, latency_ms: float) -> bytes | None:
        ending = await self._ending(visit, response, latency_ms)
        if ending.status == "error" and await self._is_cancelled(visit):
            ending = _aborted(latency_ms)
        if visit.message.method == mcp.LIST_TOOLS and (body := await self._listed(visit, response.body)):
            ending = replace(ending, delivered=replace(response, body=body))
        self.steps.record(visit.run, ending)
        return ending.delivered.body if ending.delivered else None

    async def _ending(self, visit: Visit, response: Response, latency_ms: float) -> Ending:
        reply, run = mcp.read(response.body), visit.run
        if not reply.is_response:
            problem = f"The MCP server answered HTTP {response.status}, with no JSON-RPC response."
            return _failure(latency_ms, problem, response)
        if failure := reply.failure:
            return _failure(latency_ms, failure, response)
        if (state := reply.awaits_input) is None or not run.tool:
            return Ending(status="ok", latency_ms=latency_ms, result=reply.text, response=response)
        seat = run.seat
        seat = replace(seat, call=seat.call or (run.id, 0), earlier_ms=seat.earlier_ms + latency_ms)
        with self._services.faults.survived("linking"):
            await self._rounds.push([_round_key(visit, state)], seat)
        return Ending(status="ok", latency_ms=latency_ms, response=response)

    async def _listed(self, visit: Visit, body: bytes) -> bytes | None:
        """The list without the tools that no call could pass, if it has any."""
        tools = mcp.read(body).tools
        with self._services.faults.survived("comparing MCP tools"):
            await self._catalog.note(visit.run, tools)
        if all(self._gate.lists(visit.server, tool.name) for tool in tools):
            return None
        return mcp.with_tools(body, lambda name: self._gate.lists(visit.server, name))

    async def _is_cancelled(self, visit: Visit) -> bool:
        at = None
        with self._services.faults.survived("noting a cancellation"):
            at = await self._cancels.get(_request_key(visit, visit.message.id))
        return at is not None and at >= visit.run.started_at


def _failure(latency_ms: float, text: str, response: Response | None) -> Ending:
    return Ending(status="error", latency_ms=latency_ms, result=text, error=text, response=response)


def _aborted(latency_ms: float) -> Ending:
    """The empty response gives the step a place in a replay."""
    return replace(_failure(latency_ms, CANCELLED, Response(200, JSON, b"")), status="aborted")


def _error(visit: Visit, refusal: RefusalError) -> Response:
    headers = (*JSON, ("x-steptape-refusal", refusal.kind), ("x-should-retry", "false"))
    # Older clients lose the message of an error status.
    status = 200 if visit.message.is_request else refusal.status
    return Response(status, headers, mcp.error_for(visit.message, f"Steptape: {refusal}"))


def _cannot_check(why: str) -> str:
    return f"This message cannot be checked, as {why}."


def _request_key(visit: Visit, request_id: str) -> str:
    return _key(visit, visit.run.inbound.header.get(mcp.CONNECTION_HEADER), request_id)


def _round_key(visit: Visit, state: str) -> str:
    run = visit.run
    return _key(visit, run.tool, jsontext.canonical(jsontext.dumps(run.arguments)), state)


def _key(visit: Visit, *parts: str | None) -> str:
    """A strong hash, since a round carries its call's approval."""
    inbound = visit.run.inbound
    sender = (inbound.caller.owner, inbound.session, visit.server)
    return hashlib.sha256(jsontext.dumps([*sender, *parts]).encode()).hexdigest()
