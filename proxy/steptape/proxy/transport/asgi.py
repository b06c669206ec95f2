"""ASGI's types, and small whole replies. The relay does without Starlette, which is slow to import."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import lru_cache
from typing import Any

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
ASGIApp = Callable[[Scope, Receive, Send], Awaitable[None]]


@lru_cache(maxsize=512)
def _header_name(name: bytes) -> str:
    return name.decode("latin-1").lower()


def encode_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def decode_headers(headers: Iterable[tuple[bytes, bytes]]) -> tuple[tuple[str, str], ...]:
    return tuple([(_header_name(name), value.decode("latin-1")) for name, value in headers])


async def respond(send: Send, status: int, headers: Iterable[tuple[str, str]], body: bytes = b"") -> None:
    sized = encode_headers([*headers, ("content-length", str(len(body)))])
    await send({"type": "http.response.start", "status": status, "headers": sized})
    await send({"type": "http.response.body", "body": body})


def adding_headers(send: Send, headers: Iterable[tuple[str, str]], replacing: tuple[bytes, ...] = ()) -> Send:
    """`replacing` holds the prefixes of header names to drop."""

    async def send_with_headers(event: Event) -> None:
        if event["type"] == "http.response.start":
            kept = [pair for pair in event.get("headers", ()) if not pair[0].startswith(replacing)]
            event["headers"] = kept + encode_headers(headers)
        await send(event)

    return send_with_headers
