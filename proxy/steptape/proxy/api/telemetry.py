import asyncio
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Response

from steptape.proxy.api.common import SessionId, TheServices, Viewer
from steptape.tracer.telemetry.prometheus import Page
from steptape.tracer.telemetry.trace import session_spans

router = APIRouter(tags=["Telemetry"])


@router.get("/metrics")
async def get_metrics(_: Viewer, services: TheServices, accept: Annotated[str, Header()] = "") -> Response:
    """This server's totals since it started, for Prometheus."""
    export = services.export
    dropped = {"records": export.dropped_records, "spans": export.dropped_spans} if export else {}
    page = Page(services.tally, services.store.health(), services.faults.counts, dropped)
    body, content_type = await asyncio.to_thread(page.render, accept)
    return Response(body, media_type=content_type)


@router.get("/api/sessions/{session}/spans")
def get_spans(_: Viewer, services: TheServices, session_id: SessionId, content: bool = False) -> Response:
    """The session as OpenTelemetry spans, in the form that `steptape export --otlp` reads."""
    spans = session_spans(services.store.session(session_id), services.store.steps(session_id), content)
    return Response(msgspec.json.encode(spans), media_type="application/json")
