"""Images and downloads. Nothing recorded is served with a type that a browser would run."""

import base64
import binascii
from io import BytesIO

import flask

from steptape.dashboard.bodies import SAFE_IMAGE_TYPES, Bodies
from steptape.dashboard.context import PageContext
from steptape.tracer.errors import NotFoundError


def image(context: PageContext) -> flask.Response:
    try:
        media = (
            Bodies.of(context).request.messages[context.integer("message")].media[context.integer("number")]
        )
        mime_type = (media.mime_type or "").lower()
        if media.data and mime_type in SAFE_IMAGE_TYPES:
            kept = {"cache-control": "private, max-age=3600"}
            return flask.Response(base64.b64decode(media.data + "=="), mimetype=mime_type, headers=kept)
    except (IndexError, binascii.Error):
        pass
    raise NotFoundError("There is no such image.")


def body(context: PageContext) -> flask.Response:
    exchange = Bodies.of(context).exchange
    sides = {
        "request": exchange.body,
        "sent": exchange.sent_body,
        "reply": exchange.response.body if exchange.response else None,
        "delivered": exchange.delivered.body if exchange.delivered else None,
    }
    side = context.one_of("side", sides, "request")
    return _download(sides[side] or b"", f"{context.text('step')}-{side}.txt")


def tape(context: PageContext) -> flask.Response:
    return _download(context.api.export_tape(context.text("session")), f"{context.text('session')}.tape")


def _download(content: bytes, name: str) -> flask.Response:
    return flask.send_file(
        BytesIO(content), "application/octet-stream", as_attachment=True, download_name=name
    )
