"""The connection to the app."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from steptape.proxy.relay.inbound import AppGoneError
from steptape.proxy.serving.asgi import Receive, Send, encode_headers
from steptape.tracer.records import Headers


class Downstream:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self.labels: Headers = ()
        """Steptape's own headers, added to whatever reply begins."""
        self.started = False
        self.last_write = time.monotonic()

    @contextlib.asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancels the block, with AppGoneError, as soon as the app leaves."""
        try:
            async with asyncio.timeout(None) as scope:
                watcher = asyncio.create_task(self._watch(scope))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if scope.expired():
                raise AppGoneError from None
            raise

    async def write(self, status: int, headers: Headers, data: bytes, *, last: bool = False) -> None:
        """The status and headers count only if the reply has not begun. One that never ends is cut off."""
        if not self.started:
            self.started = True
            labelled = encode_headers(headers + self.labels)
            await self._send({"type": "http.response.start", "status": status, "headers": labelled})
        self.last_write = time.monotonic()
        if data or last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _watch(self, scope: asyncio.Timeout) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)
