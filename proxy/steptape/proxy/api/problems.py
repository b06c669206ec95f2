import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from msgspec.structs import asdict

from steptape.proxy.api.common import Approver, Body, TheServices, Viewer
from steptape.proxy.services import Services
from steptape.tracer.records import ProblemStatus, ProblemStatusRecord
from steptape.tracer.store.reports import problems
from steptape.tracer.store.reports.fetching import Period
from steptape.tracer.store.reports.problems import Occurrence, Problem, ProblemQuery

router = APIRouter(prefix="/api", tags=["Problems"])

LATEST_STEPS = 20
Reference = Annotated[str, Path(description="An id, or a unique prefix.")]


class Mark(Body):
    status: ProblemStatus


@router.get("/problems")
async def list_problems(
    _: Viewer,
    services: TheServices,
    status: ProblemStatus | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> dict[str, Any]:
    """`{"problems", "total", "pending_steps"}`: rows of the `problems` view, the commonest first."""
    pending = await services.analysis.catch_up()
    query = ProblemQuery(status=status or "", limit=limit)
    found = await asyncio.to_thread(problems.find_problems, services.store, query)
    total = found[0].total if found else 0
    return {"problems": list(map(_row, found)), "total": total, "pending_steps": pending}


@router.get("/problems/{problem}")
async def show_problem(_: Viewer, services: TheServices, problem: Reference) -> dict[str, Any]:
    """Its row of the `problems` view, with its latest `steps`."""
    found = await _find(services, problem)
    steps = await asyncio.to_thread(problems.occurrences, services.store, found.id, Period(), 0, LATEST_STEPS)
    return _row(found) | {"steps": list(map(_row, steps))}


@router.post("/problems/{problem}")
async def mark_problem(_: Approver, services: TheServices, problem: Reference, body: Mark) -> dict[str, Any]:
    """Resolve it, ignore it, or open it again. Gives its row."""
    found = await _find(services, problem)
    record = ProblemStatusRecord(problem_id=found.id, status=body.status, created_at=time.time())
    services.recorder.record(record)
    return _row(await _find(services, found.id))


async def _find(services: Services, reference: str) -> Problem:
    return await asyncio.to_thread(problems.problem, services.store, reference, Period())


def _row(found: Problem | Occurrence) -> dict[str, Any]:
    times = ("first_seen", "last_seen", "occurred_at")
    return {
        name: datetime.fromtimestamp(value, UTC).isoformat() if name in times else value
        for name, value in asdict(found).items()
        if name != "total"
    }
