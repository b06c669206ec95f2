"""A Chat Completions provider that costs next to nothing: `python -m benchmarks.provider PORT`.

It calls a tool unless `tool_choice` is "none". `PUT /gap` sets the seconds between the events of a stream.
`PUT /cached` sets the share of input that it reports as cached. By default it reports nothing of a cache.
`PUT /argument_events` sets how many of a stream's events hold the call's arguments. The rest are text.
"""

import asyncio
import random
import re
import sys
import time
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import httptools
import uvloop
from msgspec.json import decode, encode

from benchmarks.agent import EVENTS, MODEL, TOOL_NAMES
from benchmarks.text import words

_IS_LAST = re.compile(rb'"tool_choice": ?"none"')
_IS_STREAM = re.compile(rb'"stream": ?true')
_PLAIN_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_PLAIN_WORDS = 20
_MODELS = encode({"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "benchmark"}]})


@dataclass
class Settings:
    gap: float = 0.005
    cached: float | None = None
    argument_events: int = 10


class Reply:
    def __init__(self, request: bytes, chance: random.Random, settings: Settings) -> None:
        self._chance, self._argument_events = chance, settings.argument_events
        self._head = {
            "id": f"chatcmpl-{chance.getrandbits(96):x}",
            "created": int(time.time()),
            "model": MODEL,
        }
        tokens = len(request) // 4
        self._usage: dict[str, Any] = {
            "prompt_tokens": tokens,
            "completion_tokens": EVENTS,
            "total_tokens": tokens + EVENTS,
        }
        if settings.cached is not None:
            self._usage["prompt_tokens_details"] = {"cached_tokens": int(tokens * settings.cached)}
        self._streams_usage = b'"include_usage"' in request
        self._call = None if _IS_LAST.search(request) else self._new_call()
        self._finish = "tool_calls" if self._call else "stop"

    def whole(self) -> bytes:
        message: dict[str, Any] = {
            "role": "assistant",
            "content": " ".join(words(self._chance, _PLAIN_WORDS)),
        }
        if self._call:
            message["tool_calls"] = [self._call]
        choices = [{"index": 0, "message": message, "finish_reason": self._finish}]
        return encode({**self._head, "object": "chat.completion", "choices": choices, "usage": self._usage})

    def events(self) -> list[bytes]:
        calling = [{"tool_calls": [{"index": 0, **piece}]} for piece in self._call_pieces()]
        text = [{"content": f" {word}"} for word in words(self._chance, EVENTS - len(calling) - 1)]
        deltas = [{"role": "assistant", **text[0]}, *text[1:], *calling]
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
        ]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": self._finish}]})
        if self._streams_usage:
            chunks.append({"choices": [], "usage": self._usage})
        head = {**self._head, "object": "chat.completion.chunk"}
        return [b"data: %b\n\n" % encode(head | chunk) for chunk in chunks] + [b"data: [DONE]\n\n"]

    def _new_call(self) -> dict[str, Any]:
        query = " ".join(words(self._chance, self._argument_events * 3 // 5))
        arguments = encode({"query": query, "limit": 10}).decode()
        function = {"name": self._chance.choice(TOOL_NAMES), "arguments": arguments}
        return {"id": f"call_{self._chance.getrandbits(96):024x}", "type": "function", "function": function}

    def _call_pieces(self) -> list[dict[str, Any]]:
        if not self._call:
            return []
        function = self._call["function"]
        text, count = function["arguments"], self._argument_events
        edges = [len(text) * number // count for number in range(count + 1)]
        pieces = [{"function": {"arguments": text[start:end]}} for start, end in pairwise(edges)]
        return [self._call | {"function": function | {"arguments": ""}}, *pieces]


class Connection(asyncio.Protocol):
    def __init__(self, settings: Settings, chance: random.Random) -> None:
        self._settings, self._chance = settings, chance
        self._parser = httptools.HttpRequestParser(self)
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url = url

    def on_body(self, chunk: bytes) -> None:
        self._body.append(chunk)

    def on_message_complete(self) -> None:
        request = b"".join(self._body)
        self._body.clear()
        if self._parser.get_method() == b"PUT":
            setattr(self._settings, self._url[1:].decode(), decode(request))
            self._transport.write(_PLAIN_HEAD % 0)
        elif self._parser.get_method() == b"GET":  # SMG asks for the models.
            self._transport.write(_PLAIN_HEAD % len(_MODELS) + _MODELS)
        elif _IS_STREAM.search(request):
            events = Reply(request, self._chance, self._settings).events()
            writes = deque(b"%x\r\n%b\r\n" % (len(event), event) for event in events)
            writes[0] = _STREAM_HEAD + writes[0]
            writes[-1] += b"0\r\n\r\n"
            self._write_in_turn(writes)
        else:
            body = Reply(request, self._chance, self._settings).whole()
            self._transport.write(_PLAIN_HEAD % len(body) + body)

    def _write_in_turn(self, writes: deque[bytes]) -> None:
        if not self._transport.is_closing():
            self._transport.write(writes.popleft())
            if writes:
                asyncio.get_running_loop().call_later(self._settings.gap, self._write_in_turn, writes)


async def serve(port: int) -> None:
    settings, chance, loop = Settings(), random.Random(), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(settings, chance), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
