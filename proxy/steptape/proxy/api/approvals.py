from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from steptape.proxy.api.common import Approver, Body, TheServices, Viewer
from steptape.proxy.settings import AnyCase
from steptape.tracer.records import ApprovalRecord, ApprovalStatus

router = APIRouter(prefix="/api", tags=["Approvals"])


class Approval(BaseModel):
    id: str
    session_id: str
    step_id: str
    tool_name: str
    tool_args: str
    rule: str
    status: ApprovalStatus
    created_at: datetime
    expires_at: datetime
    decided_by: str | None
    reason: str | None


class Decision(Body):
    decision: Annotated[Literal["approve", "deny"], AnyCase]
    reason: str | None = Field(None, max_length=2000)


@router.get("/approvals")
def list_approvals(_: Viewer, services: TheServices, expired: bool = False) -> list[Approval]:
    """The calls that wait for a decision, oldest first. With `expired`, those that ran out of time."""
    status: ApprovalStatus = "expired" if expired else "pending"
    return [_shown(record, status) for record in services.store.approvals(pending=not expired)]


@router.post("/approvals/{approval}")
async def decide(caller: Approver, services: TheServices, approval: str, body: Decision) -> Approval:
    """Approve or deny one call, by its id or a unique prefix. A second decision gets 409."""
    record = await services.approvals.decide(
        approval, approve=body.decision == "approve", reason=body.reason, by=caller.name
    )
    return _shown(record, record.status)


def _shown(record: ApprovalRecord, status: ApprovalStatus) -> Approval:
    fields = {name: getattr(record, name) for name in Approval.model_fields}
    times = {name: datetime.fromtimestamp(fields[name], UTC) for name in ("created_at", "expires_at")}
    return Approval.model_validate(fields | times | {"status": status})
