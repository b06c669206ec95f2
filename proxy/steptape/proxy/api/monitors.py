from fastapi import APIRouter, Response

from steptape.proxy.api.common import TheServices, Viewer, struct_reply

router = APIRouter(prefix="/api", tags=["Monitors"])


@router.get("/monitors")
async def monitors(_: Viewer, services: TheServices) -> Response:
    """Each configured monitor as of its last evaluation, as a list of
    `{"name", "metric", "over_s", "min_count", "only", "state", "since", "value", "count", "threshold",
    "usual", "reason", "page", "words"}`.

    `state` is `firing`, `ok`, `quiet` while it has too little to go by, or `unknown` while the store cannot
    be read, and `reason` says more. `since` is when it last fired or recovered. `page` is the dashboard's
    page for its traffic, and `words` has the figures as people read them.
    """
    return struct_reply(await services.monitors.statuses())
