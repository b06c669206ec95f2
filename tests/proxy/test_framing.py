"""A wire format that streams JSON lines needs no change outside itself."""

import json
import threading

import pytest

from steptape.tracer.conversation import Message, Reply, Text, ToolCall, Usage
from steptape.tracer.formats import registry
from steptape.tracer.formats.chat import OpenAIChat
from steptape.tracer.formats.reader import Reader
from tests.support import Raw

PATH = "/v1/lines"
REQUEST = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Tidy up."}]}
LINES = [b'{"text": "On "}\n', b'{"text": "it."}\n', b"\n", b'{"call": "delete_file"}\n', b'{"tokens": 7}\n']
BODY = b"".join(LINES)


class LineFramer:
    def __init__(self):
        self.pending = bytearray()

    def sniff(self, chunk):
        return True if b"\n" in chunk else None

    def feed(self, chunk):
        *lines, self.pending = (self.pending + chunk).split(b"\n")
        return [bytes(line) + b"\n" for line in lines]

    def flush(self):
        rest, self.pending = self.pending, bytearray()
        return bytes(rest)

    def read_event(self, raw):
        return b"", raw.strip()


class LinesReader(Reader):
    def __init__(self, status):
        super().__init__(status, LineFramer())
        self._text, self._calls, self._usage = "", [], None

    def _read_event(self, event, name, data):
        if "call" in event:
            self._calls.append(ToolCall(None, event["call"], "{}"))
            return "call"
        if "tokens" in event:
            self._usage, self.complete, self.ended = Usage(output_tokens=event["tokens"]), True, True
            return "other"
        self._text += event["text"]
        return "content"

    def _read_body(self, document, data):
        self._read_event(document, b"", data)

    def _assemble(self):
        return Reply(message=Message("assistant", (Text(self._text), *self._calls)), usage=self._usage)


class Lines(OpenAIChat):
    """Its requests are those of Chat Completions."""

    name = "lines"
    stream_content_type = "application/x-ndjson"

    def handles(self, path):
        return path == PATH

    def reader(self, status):
        return LinesReader(status)

    def error_event(self, status, code, message):
        return json.dumps({"error": code}).encode() + b"\n"

    def keep_alive(self, reply):
        return b"\n"

    def ask_usage(self, body, document):
        return None


@pytest.fixture(autouse=True)
def _lines(monkeypatch, provider):
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, Lines()))
    provider.script = lambda asked: Raw(LINES, headers={"content-type": Lines.stream_content_type})


def test_lines_read_the_same_cut_at_any_byte():
    for cut in range(len(BODY)):
        reader = Lines().reader(200)
        frames = reader.feed(BODY[:cut]) + reader.feed(BODY[cut:]) + reader.close()
        assert [frame.raw for frame in frames] == LINES
        assert [frame.kind for frame in frames] == ["content", "content", "other", "call", "other"]
        assert (reader.is_stream, reader.complete, reader.reply().message.text) == (True, True, "On it.")


def test_lines_are_relayed_recorded_and_replayed(proxy, provider):
    live = proxy.http.post(f"/s/tidy/openai{PATH}", json=REQUEST)
    assert live.content == BODY
    assert proxy.sql("SELECT api, status, output_tokens FROM steps") == [
        {"api": "lines", "status": "ok", "output_tokens": 7}
    ]
    replay = proxy.api.create_replay("tidy")
    replayed = proxy.http.post(f"/r/{replay.id}/openai{PATH}", json=REQUEST)
    assert (replayed.content, len(provider.requests)) == (BODY, 1)


def test_a_denied_call_is_held_back_and_the_stream_ends_in_an_error_line(start_proxy, provider):
    begun = threading.Event()
    provider.queue(Raw([LINES[0], begun, *LINES[1:]]))
    proxy = start_proxy({"tools": {"rules": [{"match": "delete_*", "action": "deny"}]}})
    received = b""
    with proxy.http.stream("POST", f"/openai{PATH}", json=REQUEST) as reply:
        for chunk in reply.iter_bytes():
            received += chunk
            begun.set()
    assert received == b"".join(LINES[:3]) + b'{"error": "steptape_tool"}\n'
