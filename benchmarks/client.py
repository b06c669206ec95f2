"""An HTTP client light enough to leave the processor to the proxy."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import Self, cast

import httptools

TIMEOUT_S = 120
DUMMY_KEY = f"sk-{secrets.token_hex(32)}"
# Those of OpenAI's Python SDK.
_HEAD = """POST {path} HTTP/1.1
Host: 127.0.0.1:{port}
Accept-Encoding: gzip, deflate
Connection: keep-alive
Accept: application/json
Content-Type: application/json
User-Agent: OpenAI/Python 2.0.0
X-Stainless-Lang: python
X-Stainless-Package-Version: 2.0.0
X-Stainless-OS: Linux
X-Stainless-Arch: x64
X-Stainless-Runtime: CPython
X-Stainless-Runtime-Version: 3.11.7
Authorization: Bearer {key}
X-Stainless-Async: false
x-stainless-retry-count: 0
x-stainless-read-timeout: 600
%bContent-Length: %d

""".replace("\n", "\r\n")


class BenchmarkError(Exception):
    """The run went wrong, so it has no figure."""


@dataclass
class Answer:
    sent_at: float
    first_byte_at: float = 0.0
    """Of the body."""
    ended_at: float = 0.0
    reads: int = 0
    session: str | None = None
    chunks: list[bytes] = field(default_factory=list)


class Client(asyncio.Protocol):
    """One connection, kept alive, with one request at a time."""

    def __init__(self, port: int, path: str) -> None:
        self._head = _HEAD.format(path=path, port=port, key=DUMMY_KEY).encode()
        self._parser = httptools.HttpResponseParser(self)
        self._done = asyncio.Event()

    @classmethod
    async def connect(cls, port: int, path: str) -> Self:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: cls(port, path), "127.0.0.1", port))[1]

    async def post(self, body: bytes, headers: bytes = b"") -> Answer:
        """Each of the further `headers` ends its own line."""
        request = self._head % (headers, len(body)) + body
        self._done.clear()
        answer = self._answer = Answer(time.perf_counter())
        self._transport.write(request)
        async with asyncio.timeout(TIMEOUT_S):
            await self._done.wait()
        if not answer.ended_at:
            raise BenchmarkError("The connection closed before the reply's end.")
        if (status := self._parser.get_status_code()) != 200:
            raise BenchmarkError(f"HTTP {status}: {b''.join(answer.chunks)[:500]!r}")
        return answer

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._done.set()

    def data_received(self, data: bytes) -> None:
        self._answer.reads += 1
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"x-steptape-session":
            self._answer.session = value.decode()

    def on_body(self, chunk: bytes) -> None:
        if not self._answer.chunks:
            self._answer.first_byte_at = time.perf_counter()
        self._answer.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._answer.ended_at = time.perf_counter()
        self._done.set()
