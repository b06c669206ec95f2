"""What holds for every cut of a stream, and for every mutation of a document."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steptape.tracer.formats.sse import Framer
from tests.formats.samples import APIS, BODIES, EVENTS, REQUESTS, check_reply, check_request, fresh, read, sse

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)
each_api = pytest.mark.parametrize("api", APIS)

WORDS = ("type", "text", "role", "error", "name", "function_call", "tool_use", "assistant", "\ud83d", "")
words = st.sampled_from(WORDS)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=4,
)


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


def mutated(data, document):
    holder = [fresh(document)]
    for _ in range(data.draw(st.integers(1, 3))):
        found = slots(holder)
        parent, key = found[data.draw(st.integers(0, len(found) - 1))]
        parent[key] = data.draw(values)
    return holder[0]


@each_api
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_stream_reads_the_same_cut_at_any_byte(api, end):
    expected = read(api, sse(*EVENTS[api]))[0]
    body = f"\ufeff: hello{end}{end}{end}".encode() + sse(*EVENTS[api], end=end)
    assert read(api, *(bytes([byte]) for byte in body))[0] == expected
    for cut in range(len(body)):
        assert read(api, body[:cut], body[cut:])[0] == expected


@seeded
@given(st.lists(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"data: a", b":"])).map(b"".join)))
def test_framing_loses_no_byte_and_finds_the_same_events(chunks):
    def events(pieces):
        framer = Framer()
        found = [event for piece in pieces for event in framer.feed(piece)] + [framer.flush()]
        assert b"".join(found) == b"".join(pieces)
        return [event.strip() for event in found if event.strip()]

    assert events(chunks) == events([b"".join(chunks)])


@each_api
@seeded
@given(data=st.data())
def test_a_mutated_request_is_read_or_refused(api, data):
    check_request(api, json.dumps(mutated(data, REQUESTS[api])).encode())


@each_api
@seeded
@given(data=st.data())
def test_a_mutated_reply_never_raises(api, data):
    check_reply(api, json.dumps(mutated(data, BODIES[api])).encode(), 1)
    events = mutated(data, EVENTS[api])
    body = sse(*map(json.dumps, events if isinstance(events, list) else [events]))
    check_reply(api, body, data.draw(st.integers(0, len(body))))
