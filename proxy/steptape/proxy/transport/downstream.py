"""The connection to the app."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from steptape.proxy.transport.asgi import Receive, Send, encode_headers
from steptape.proxy.transport.encodings import body_too_large
from steptape.proxy.transport.labels import header_text
from steptape.tracer.records import Headers

Pause = Callable[[float], Awaitable[None]]
"""Waits so many seconds, and raises AppGoneError if the app leaves meanwhile."""


class AppGoneError(Exception):
    """The app closed its connection."""


async def read_body(receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while True:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise AppGoneError
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise body_too_large(limit)
        if not event.get("more_body"):
            return b"".join(chunks)


class Connection:
    """The HTTP server says when it closes. To learn that through ASGI would take a task for each request."""

    def __init__(self) -> None:
        self.is_closed = False
        self.waits: set[asyncio.Timeout] = set()

    def close(self) -> None:
        self.is_closed = True
        for wait in self.waits:
            wait.reschedule(0)


class Downstream:
    def __init__(self, connection: Connection, send: Send) -> None:
        self._connection = connection
        self._send = send
        self._labels: Headers = ()
        self.started = False
        self.last_write = time.monotonic()

    def label(self, session_id: str, step_id: str) -> None:
        """Whatever reply begins will name these."""
        self._labels = (("x-steptape-session", header_text(session_id)), ("x-steptape-step", step_id))

    async def pause(self, seconds: float) -> None:
        async with self.while_connected():
            await asyncio.sleep(seconds)

    @contextlib.asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancels the block, with AppGoneError, as soon as the app leaves."""
        connection = self._connection
        try:
            async with asyncio.timeout(0 if connection.is_closed else None) as scope:
                connection.waits.add(scope)
                try:
                    yield
                finally:
                    connection.waits.remove(scope)
        except TimeoutError:
            if scope.expired():
                raise AppGoneError from None
            raise

    async def write(self, status: int, headers: Headers, data: bytes, *, last: bool = False) -> None:
        """The status and headers count only if the reply has not begun. One that never ends is cut off."""
        if not self.started:
            self.started = True
            labelled = encode_headers(headers + self._labels)
            await self._send({"type": "http.response.start", "status": status, "headers": labelled})
        self.last_write = time.monotonic()
        if data or last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
