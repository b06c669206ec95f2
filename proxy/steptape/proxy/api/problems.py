from fastapi import APIRouter

from steptape.proxy.api.common import TheServices, Viewer

router = APIRouter(prefix="/api", tags=["Problems"])


@router.get("/problems")
async def list_problems(_: Viewer, services: TheServices) -> dict[str, int]:
    return {"pending_steps": await services.analysis.catch_up()}
