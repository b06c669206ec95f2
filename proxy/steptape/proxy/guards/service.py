"""Applies the tool rules to a request, and to the reply before the app has seen its calls."""

from collections.abc import Sequence

from msgspec import Struct

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.guards.approvals import Approvals
from steptape.proxy.guards.policy import Policy, Ruling
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.live.durable import Durable
from steptape.proxy.recorder import Recorder
from steptape.proxy.relay.step import Step
from steptape.proxy.sessions import DAY_S
from steptape.proxy.settings import Settings
from steptape.tracer.conversation import Reply, Tool, ToolCall
from steptape.tracer.errors import RefusalError, UnavailableError
from steptape.tracer.hashing import call_signature


class _Declared(Struct, frozen=True):
    tools: tuple[Tool, ...]


_DECLARED = Space("declared", _Declared, DAY_S, capacity=1000)


def calls_to_judge(reply: Reply) -> list[ToolCall]:
    return [*reply.message.calls, *reply.other_calls]


def denial(name: str, ruling: Ruling) -> str:
    return f"Steptape did not allow the call to {name}: {ruling.reason}."


class Guards:
    def __init__(
        self, settings: Settings, live: LiveState, recorder: Recorder, approvals: Approvals, alerts: Alerts
    ) -> None:
        self.policy = Policy(settings.tools)
        self._allow_unparsed = settings.allow_unparsed
        self._live = live
        self._approvals = approvals
        self._alerts = alerts
        self._declared = Durable(live, recorder, _DECLARED, content=True)

    async def check_request(self, step: Step) -> None:
        policy, request = self.policy, step.request
        if not policy.is_active:
            return
        if step.unparsed_generation and not self._allow_unparsed:
            raise RefusalError(
                "tool",
                f"Steptape's tool rules cannot inspect this request: {step.unparsed_generation}. "
                "To let such requests through, set allow_unparsed = true in steptape.toml.",
            )
        if request and policy.may_ask and (problem := await self._live.problem()):
            raise UnavailableError(f"Steptape cannot hold calls for approval: {problem}")
        pinned = request.tools if request and policy.settings.pin else ()
        if outside := [tool.full_name for tool in pinned if not policy.may_allow(tool.full_name)]:
            message = (
                f"This request offers {', '.join(outside)}, which Steptape's tool rules do not allow "
                "(pin under [tools]). To go on, leave it out or allow it in steptape.toml."
            )
            session_id = step.place.session_id
            await self._alerts.once(f"{session_id}:{outside}", "tool_denied", "pin", session_id, message)
            raise RefusalError("tool", message)

    async def judge_reply(self, step: Step) -> None:
        """Sets `step.rulings`. One denial withholds the whole reply, so nobody is asked about the rest."""
        calls, session_id = calls_to_judge(step.reply), step.place.session_id
        offered = await self._offered(step) if self.policy.settings.validate_arguments else None
        step.rulings = [self.policy.judge(call, offered) for call in calls]
        if any(ruling.action == "deny" for ruling in step.rulings):
            for call, ruling in zip(calls, step.rulings, strict=True):
                if ruling.action == "deny":
                    await self.alert_denied(session_id, call, ruling)
            return
        asked = [call for call, ruling in zip(calls, step.rulings, strict=True) if ruling.action == "ask"]
        if asked and await self._approvals.redeem(session_id, asked):
            step.rulings, step.approved = [Ruling("allow")] * len(calls), asked

    async def alert_denied(self, session_id: str, call: ToolCall, ruling: Ruling) -> None:
        event = f"{session_id}:{call_signature(call)}"
        await self._alerts.once(event, "tool_denied", ruling.rule, session_id, denial(call.full_name, ruling))

    async def _offered(self, step: Step) -> Sequence[Tool]:
        """In a thread that the provider holds, only the first request declares the tools."""
        request, line = step.request, step.place.line
        assert request
        key = f"{line.session_id}:{line.tools_hash}"
        if request.tools and request.stored:
            await self._declared.add(key, _Declared(request.tools), line.session_id)
        elif request.continues and (declared := await self._declared.get(key)):
            return declared.tools
        return request.tools
