from fastapi import APIRouter

from steptape.proxy.api.common import Admin, TheServices

router = APIRouter(prefix="/api", tags=["Alerts"])


@router.post("/alerts/test")
async def test_alerts(_: Admin, services: TheServices) -> list[dict[str, str | None]]:
    """Send a test alert to every target. Gives `[{"target", "error"}]`."""
    return [{"target": target, "error": error} for target, error in await services.alerts.test()]
