"""ASGI's types, and small whole replies. The relay does without Starlette, which is slow to import."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from itertools import chain
from typing import Any

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
ASGIApp = Callable[[Scope, Receive, Send], Awaitable[None]]


def encode_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def decode_headers(headers: Iterable[tuple[bytes, bytes]]) -> tuple[tuple[str, str], ...]:
    """Names in lower case. No header holds a line break, so they can all be decoded in one call."""
    texts = b"\n".join(chain.from_iterable(headers)).decode("latin-1").split("\n")
    return tuple(zip(map(str.lower, texts[::2]), texts[1::2], strict=False))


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
