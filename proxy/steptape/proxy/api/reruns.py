from fastapi import APIRouter, Request, Response
from pydantic import Field, SecretStr
from pydantic.json_schema import SkipJsonSchema

from steptape.proxy.api.common import (
    Admin,
    SessionId,
    TheServices,
    struct_reply,
)
from steptape.proxy.api.edits import Changes, upstreams_for
from steptape.proxy.replay.plan import Options

router = APIRouter(prefix="/api", tags=["Replay"])


class NewRerun(Changes):
    step: int = Field(description="The step's index.")
    key: SecretStr | None = Field(None, description="The provider's API key. It is sent on and not kept.")
    upstream: str | None = Field(None, description="Default: the recorded one.")
    lender: SkipJsonSchema[str | None] = None
    """The name under which `steptape rerun` lends its AWS credentials."""


@router.post("/sessions/{session}/rerun")
async def rerun_step(
    caller: Admin, services: TheServices, session_id: SessionId, body: NewRerun, request: Request
) -> Response:
    """Send one step to the model again, as a new session. Gives `{"session", "text", "calls", ...}`."""
    options = Options(
        from_step=body.step, model=body.model, system=body.system, tool_results=body.tool_results
    )
    key = body.key.get_secret_value().strip() if body.key else None
    upstreams = await upstreams_for(caller, services, session_id, body)
    return struct_reply(
        await services.reruns.send(
            session_id, options, caller, key, body.upstream, upstreams, body.lender, request.state.connection
        )
    )
