"""The tool rules, applied to an MCP call before its server sees it."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from steptape.proxy.guards.policy import Ruling
from steptape.proxy.guards.service import denial
from steptape.proxy.mcp.catalog import Catalog
from steptape.proxy.relay.inbound import AppGoneError
from steptape.proxy.tools.runs import ToolRun
from steptape.tracer import jsontext
from steptape.tracer.conversation import ToolCall
from steptape.tracer.errors import RefusalError

if TYPE_CHECKING:
    from steptape.proxy.services import Services

Tick = Callable[[], Awaitable[None]]


class Gate:
    def __init__(self, services: "Services", catalog: Catalog) -> None:
        self._services = services
        self._catalog = catalog
        self._policy = services.guards.policy

    def lists(self, server: str, tool: str) -> bool:
        return self._policy.may_allow(f"mcp__{server}__{tool}")

    async def admit(self, run: ToolRun, tool: str, tick: Tick) -> None:
        """Returns once the call may go ahead, calling `tick` while a person decides."""
        await self._check_stop(run.seat.session_id)
        if not self._policy.is_active:
            return
        try:
            ruling = await self._rule(run, tool, tick)
        except AppGoneError:
            raise
        except Exception as error:
            self._services.faults.note("judging an MCP call", error)
            ruling = Ruling("deny", reason="its rules could not be applied; Steptape's log has more")
        if ruling.action == "deny":
            raise RefusalError("tool", denial(tool, ruling))

    async def _check_stop(self, session_id: str) -> None:
        if by := (await self._services.sessions.state(session_id)).stopped_by:
            raise RefusalError("budget", f"An operator ({by}) has stopped this session in Steptape.")

    async def _rule(self, run: ToolRun, tool: str, tick: Tick) -> Ruling:
        call = ToolCall(None, tool, jsontext.dumps(run.arguments), namespace=f"mcp__{run.server}")
        declared = await self._catalog.declared(run)
        ruling = self._policy.judge(call, [replace(declared, namespace=call.namespace)] if declared else None)
        if ruling.action == "deny":
            await self._services.guards.alert_denied(run.seat.session_id, call, ruling)
        if ruling.action != "ask" or run.seat.approved:
            return ruling
        if refusal := await self._ask(run, call, ruling.rule, tick):
            return refusal
        run.seat = replace(run.seat, approved=True)
        return ruling

    async def _ask(self, run: ToolRun, call: ToolCall, rule: str, tick: Tick) -> Ruling | None:
        approvals, session_id = self._services.approvals, run.seat.session_id
        if await approvals.redeem(session_id, [call]):
            return None
        step_id, position = run.seat.call or (run.id, 0)
        expires_at = time.time() + approvals.timeout_s
        approval = await approvals.ask(session_id, step_id, position, call, rule, expires_at, name=call.name)
        refused = await approvals.wait([approval], tick)
        return refused[1] if refused else None
