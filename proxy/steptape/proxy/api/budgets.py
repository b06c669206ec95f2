import asyncio
import time
from functools import partial

from fastapi import APIRouter, Response

from steptape.proxy.api.common import TheServices, Viewer, struct_reply
from steptape.proxy.budgets.meters import Spender
from steptape.proxy.budgets.service import BudgetUse
from steptape.tracer.store import listings

router = APIRouter(prefix="/api", tags=["Budgets"])

LATEST_SPENDERS = 100


@router.get("/budgets")
async def budget_use(_: Viewer, services: TheServices, session: str | None = None) -> Response:
    """What is spent of each budget: `[{"name", "per", "window", "action", "subject", "limit", "spent"}]`.

    With `session`, the budgets that its next step would meet. Without, the shared ones, for all
    traffic and for the 100 users and keys that were last active.
    """
    store, reader, now = services.store, services.reader, time.time()
    if session:
        session_id = await asyncio.to_thread(store.resolve_session, session)
        rows = [await reader.run_slow(partial(listings.session_spender, session_id=session_id))]
    else:
        session_id = None
        rows = [{}, *await reader.run_slow(lambda it: listings.latest_spenders(it, LATEST_SPENDERS))]
    uses: list[BudgetUse] = []
    for row in rows:
        spender = Spender(
            session_id=session_id,
            turn_index=row.get("turn_index") or 0,
            user_id=row.get("user_id"),
            key_hash=row.get("key_hash"),
            at=now,
        )
        uses += await services.budgets.use(spender)
    distinct = {(use.name, use.per, use.window, use.subject, use.limit): use for use in uses}
    return struct_reply(list(distinct.values()))
