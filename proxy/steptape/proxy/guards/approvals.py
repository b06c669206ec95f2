"""Calls that wait for a person. Silence is denial, and an approval covers exactly one call, once."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.guards.policy import Ruling
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.live.durable import Durable
from steptape.proxy.recorder import Recorder
from steptape.proxy.sessions import DAY_S
from steptape.tracer import jsontext
from steptape.tracer.conversation import ToolCall
from steptape.tracer.errors import ConflictError
from steptape.tracer.records import ApprovalRecord, new_id
from steptape.tracer.store.base import Store

_POLL_S = 0.1


class _Decision(Struct, frozen=True):
    approved: bool
    by: str
    reason: str | None


_DECISIONS = Space("decisions", _Decision, DAY_S, strict=True)
_GRANTS = Space("grants", str, DAY_S, strict=True)
_USED = Space("used", bool, DAY_S, strict=True)


def call_key(session_id: str, call: ToolCall) -> str:
    """A strong hash: a model must not be able to find other arguments that an approval covers."""
    arguments = jsontext.canonical(call.arguments)
    if len(arguments) < len("".join(call.arguments.split())):  # parsing lost something, as a duplicate key
        arguments = call.arguments
    return hashlib.sha256(jsontext.dumps([session_id, call.full_name, arguments]).encode()).hexdigest()


class Approvals:
    def __init__(
        self, timeout_s: float, store: Store, live: LiveState, recorder: Recorder, alerts: Alerts
    ) -> None:
        self.timeout_s = timeout_s
        self._store = store
        self._recorder = recorder
        self._alerts = alerts
        self._decisions = live.table(_DECISIONS)
        self._grants = Durable(live, recorder, _GRANTS)
        self._used = Durable(live, recorder, _USED)

    async def ask(
        self,
        session_id: str,
        step_id: str,
        position: int,
        call: ToolCall,
        rule: str,
        expires_at: float,
        name: str | None = None,
    ) -> ApprovalRecord:
        approval = ApprovalRecord(
            id=new_id(),
            session_id=session_id,
            step_id=step_id,
            position=position,
            tool_name=name or call.full_name,
            tool_args=call.arguments,
            rule=rule,
            created_at=time.time(),
            expires_at=expires_at,
            call_key=call_key(session_id, call),
        )
        self._recorder.record(approval)
        # Reading it back stores it, so that any proxy of a team can take a decision that follows the alert.
        await self._recorder.recall(lambda store: store.approval(approval.id), approval)
        message = (
            f"A call to {call.full_name} waits for approval for {self.timeout_s:g} s. "
            f"Decide in the dashboard, or with: steptape approve {approval.id}"
        )
        self._alerts.emit("approval", rule, session_id, message, page=f"approvals?id={approval.id}")
        return approval

    async def wait(
        self, approvals: Sequence[ApprovalRecord], tick: Callable[[], Awaitable[None]]
    ) -> tuple[ApprovalRecord, Ruling] | None:
        """None once all are approved, which uses them up. Otherwise the first that was not, and why."""
        while True:
            decisions = [await self._decisions.get(approval.id) for approval in approvals]
            undecided = [
                approval for approval, made in zip(approvals, decisions, strict=True) if made is None
            ]
            for approval, decision in zip(approvals, decisions, strict=True):
                if decision and not decision.approved:
                    now = time.time()
                    self._recorder.record(
                        *[replace(moot, status="expired", expires_at=now) for moot in undecided]
                    )
                    because = f" ({decision.reason})" if decision.reason else ""
                    return approval, Ruling("deny", approval.rule, f"{decision.by} denied it{because}")
            if not undecided:
                return await self._use(approvals)
            if time.time() >= undecided[0].expires_at:
                late = f"this session may make it once after: steptape approve {undecided[0].id}"
                reason = f"nobody approved it within {self.timeout_s:g} s; {late}"
                return undecided[0], Ruling("deny", undecided[0].rule, reason)
            await tick()
            await asyncio.sleep(_POLL_S)

    async def redeem(self, session_id: str, calls: Sequence[ToolCall]) -> bool:
        """Use up approvals that came too late for their own request, if each of these calls has one."""
        granted = [await self._grants.get(call_key(session_id, call)) for call in calls]
        unused = {grant for grant in granted if grant and not await self._used.get(grant)}
        return len(unused) == len(calls) and all(
            [await self._used.add(grant, True, session_id) for grant in unused]
        )

    async def decide(self, reference: str, *, approve: bool, reason: str | None, by: str) -> ApprovalRecord:
        approval = await asyncio.to_thread(self._store.approval, reference)
        is_open = approval.status in ("pending", "expired")
        if not (is_open and await self._decisions.add(approval.id, _Decision(approve, by, reason))):
            raise ConflictError(f"The approval {approval.id} has been decided already.")
        status = "approved" if approve else "denied"
        decided = replace(approval, status=status, decided_at=time.time(), decided_by=by, reason=reason)
        self._recorder.record(decided)
        if approve:
            await self._grants.put(approval.call_key, approval.id, approval.session_id)
        return decided

    async def _use(self, approvals: Sequence[ApprovalRecord]) -> tuple[ApprovalRecord, Ruling] | None:
        for approval in approvals:
            if not await self._used.add(approval.id, True, approval.session_id):
                return approval, Ruling("deny", approval.rule, "another request has used its approval")
        return None
