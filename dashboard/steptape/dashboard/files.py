"""Images and downloads. Nothing recorded is served with a type that a browser would run."""

import base64
import binascii
from io import BytesIO

import flask

from steptape.dashboard.bodies import SAFE_IMAGE_TYPES, Bodies
from steptape.dashboard.visit import Visit
from steptape.tracer.errors import NotFoundError


def image(visit: Visit) -> flask.Response:
    try:
        media = Bodies.of(visit).request.messages[visit.integer("message")].media[visit.integer("number")]
        mime_type = (media.mime_type or "").lower()
        if media.data and mime_type in SAFE_IMAGE_TYPES:
            kept = {"cache-control": "private, max-age=3600"}
            return flask.Response(base64.b64decode(media.data + "=="), mimetype=mime_type, headers=kept)
    except (IndexError, binascii.Error):
        pass
    raise NotFoundError("There is no such image.")


def body(visit: Visit) -> flask.Response:
    exchange = Bodies.of(visit).exchange
    sides = {
        "request": exchange.body,
        "sent": exchange.sent_body,
        "reply": exchange.response.body if exchange.response else None,
        "delivered": exchange.delivered.body if exchange.delivered else None,
    }
    side = visit.one_of("side", sides, "request")
    return _download(sides[side] or b"", f"{visit.text('step')}-{side}.txt")


def tape(visit: Visit) -> flask.Response:
    return _download(visit.api.export_tape(visit.text("session")), f"{visit.text('session')}.tape")


def _download(content: bytes, name: str) -> flask.Response:
    return flask.send_file(
        BytesIO(content), "application/octet-stream", as_attachment=True, download_name=name
    )
