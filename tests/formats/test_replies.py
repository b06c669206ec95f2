"""Replies written for the faults that gateways are known for."""

import json

import pytest

from steptape.tracer.formats.reader import MAX_EVENT_BYTES
from steptape.tracer.formats.registry import by_name
from tests.formats import samples as s
from tests.formats.samples import ANTHROPIC, APIS, CHAT, GEMINI, RESPONSES, read, sse

each_api = pytest.mark.parametrize("api", APIS)
START = {"type": "message_start", "message": s.MESSAGE}
OTHER = '{"city":"Rome"}'


def calls(reply):
    return [(call.full_name, call.arguments) for call in (*reply.message.calls, *reply.other_calls)]


def kinds(frames):
    return " ".join(frame.kind for frame in frames)


@each_api
def test_a_reply_is_the_same_streamed_and_not(api):
    plain, streamed = read(api, b" \n", s.BODIES[api])[0], read(api, sse(*s.EVENTS[api]))[0]
    for field in ("id", "model", "message", "usage", "finish_reason"):
        assert getattr(plain, field) == getattr(streamed, field)
    assert (plain.message.text, calls(streamed)) == (s.TEXT, [("weather", s.ARGUMENTS)])
    assert (plain.usage.input_tokens, plain.usage.cache_read_tokens, plain.usage.output_tokens) == (
        100,
        90,
        110,
    )


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        (CHAT, "content call call other usage other"),
        (RESPONSES, "other other content call call call call call"),
        (ANTHROPIC, "other other content other other other content other call call call call other other"),
        (GEMINI, "content content call"),
    ],
)
def test_frame_kinds(api, expected):
    assert kinds(read(api, sse(*s.EVENTS[api]))[1]) == expected
    assert kinds(read(api, s.BODIES[api])[1]) == "call"


@each_api
def test_an_error_event_keeps_what_came(api):
    reader = by_name(api).reader(200)
    reader.feed(sse(*s.EVENTS[api][: {CHAT: 1, RESPONSES: 3, ANTHROPIC: 7, GEMINI: 2}[api]]))
    before = reader.reply()
    assert kinds(reader.feed(by_name(api).keep_alive(before))) == "other"
    assert (reader.reply(), reader.ended, reader.is_stream) == (before, False, True)
    reader.feed(by_name(api).error_event(402, "budget", "Spent."))
    reply = reader.reply()
    assert (reply.message.text, reply.error, reply.unreadable) == (s.TEXT, "Spent.", False)
    assert (reader.ended, reader.complete) == (True, False)


@each_api
def test_error_statuses(api):
    assert read(api, by_name(api).error_body(502, "upstream", "Down."), status=502)[0].error == "Down."
    page = read(api, b"<h1>Bad gateway</h1>", status=502)[0]
    assert (page.error, page.unreadable) == ("<h1>Bad gateway</h1>", False)
    assert read(api, status=503)[0].error == "HTTP 503"


@each_api
@pytest.mark.parametrize(
    "body", [b"<html>", b'{"other":1}', b"data: {\n\n", b"data: 7\n\n", b"data: \xff\n\n", b"[" * 100_000]
)
def test_what_cannot_be_parsed_is_unreadable(api, body):
    reply, frames = read(api, body)
    assert (reply.unreadable, kinds(frames)) == (True, "unreadable")


@each_api
def test_a_reply_in_another_format_is_unreadable(api):
    for other in set(APIS) - {api}:
        assert read(api, s.BODIES[other])[0].unreadable, other
        assert read(api, sse(*s.EVENTS[other]))[0].unreadable, other


@pytest.mark.parametrize("opening", [b"data: ", b'{"a":"'])
def test_past_the_size_limit_bytes_are_passed_on_unread(opening):
    reader, megabyte = by_name(CHAT).reader(200), b"a" * 2**20
    chunks = [opening] + [megabyte] * (MAX_EVENT_BYTES // 2**20 + 1)
    frames = [frame for chunk in chunks for frame in reader.feed(chunk)]
    assert kinds(frames) == "unreadable unreadable"
    assert sum(len(frame.raw) for frame in frames) == sum(map(len, chunks))
    assert reader.reply().unreadable


@each_api
def test_half_an_emoji_is_readable(api):
    body = json.dumps(s.BODIES[api]).replace("\\udf26", "").encode()
    assert read(api, body)[0].message.text == s.TEXT[:-1] + "\ufffd"


@pytest.mark.parametrize(
    "fragments",
    [
        [("{", "a", 0, "1"), ("{", "b", 1, "2"), ('"x":1}', None, 0, None), ('"x":2}', None, 1, None)],
        [('{"x":1}', "a", 0, "1"), ('{"x":2}', "b", 0, "2")],
        [('{"x":1}', "a", None, ""), ('{"x":2}', "b", None, "")],
        [("{", "a", 0, "1"), ("{", "b", 0, "2"), ('"x":1}', "a", 0, "1"), ('"x":2}', "b", 0, "2")],
    ],
)
def test_chat_fragments_go_to_their_own_calls(fragments):
    events = [s.fragment(text, name, index=index, id=call_id) for text, name, index, call_id in fragments]
    assert calls(read(CHAT, sse(*events))[0]) == [("a", '{"x":1}'), ("b", '{"x":2}')]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([s.fragment('{"x":', "a", index=0)], [("a", '{"x":')]),
        (
            [s.fragment("", "drop_", index=0), s.fragment("{}", "db", index=0)],
            [("drop_db", "{}"), ("db", "{}")],
        ),
        ([s.delta(function_call={"name": "a"}), s.delta(function_call={"arguments": "{}"})], [("a", "{}")]),
        ([s.delta(tool_calls=[{"type": "custom", "custom": {"name": "sh", "input": "ls"}}])], [("sh", "ls")]),
        ([s.delta(tool_calls=[{"type": "robot", "robot": {"to": 1}}])], [("robot", '{"to":1}')]),
        (
            [s.delta(1, tool_calls=[s.CHAT_CALL]), s.delta(0, tool_calls=[s.CHAT_CALL])],
            [("weather", s.ARGUMENTS)] * 2,
        ),
        ([s.BODIES[CHAT]], [("weather", s.ARGUMENTS)]),
        ([s.fragment(OTHER, "weather"), s.BODIES[CHAT]], [("weather", OTHER), ("weather", s.ARGUMENTS)]),
    ],
)
def test_chat_lists_every_call(events, expected):
    reply, frames = read(CHAT, sse(*events))
    assert (calls(reply), {frame.kind for frame in frames}) == (expected, {"call"})


def test_usage_beside_an_ending_is_not_hidden():
    usage = {"usage": s.USAGE[CHAT]}
    frames = read(
        CHAT, sse(s.delta(role="assistant") | usage, s.delta(finish="stop") | usage, s.delta() | usage)
    )[1]
    assert kinds(frames) == "other other usage"


@pytest.mark.parametrize(
    ("usage", "output"),
    [
        ({"total_tokens": 15, "completion_tokens_details": {"reasoning_tokens": 3}}, 5),
        ({"total_tokens": 18, "completion_tokens_details": {"reasoning_tokens": 3}}, 8),
        ({"total_tokens": 109}, 99),
        ({"completion_tokens": -5}, None),
    ],
)
def test_chat_output_includes_reasoning_wherever_it_is_counted(usage, output):
    body = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5} | usage}
    assert read(CHAT, body)[0].usage.output_tokens == output


APP_ITEMS = [
    ({"type": "custom_tool_call", "name": "sql", "input": "DROP x"}, ("sql", "DROP x")),
    ({"type": "shell_call", "action": {"commands": ["ls"]}}, ("shell", '{"commands":["ls"]}')),
    ({"type": "local_shell_call", "action": {"command": ["ls"]}}, ("local_shell", '{"command":["ls"]}')),
    ({"type": "computer_call", "action": {"type": "click"}}, ("computer", '{"type":"click"}')),
    (
        {"type": "computer_call", "actions": [{"type": "click"}]},
        ("computer", '{"actions":[{"type":"click"}]}'),
    ),
    ({"type": "apply_patch_call", "operation": {"path": "a"}}, ("apply_patch", '{"path":"a"}')),
    ({"type": "tool_search_call", "execution": "client", "arguments": {"q": 1}}, ("tool_search", '{"q":1}')),
    (
        {"type": "mcp_approval_request", "server_label": "fs", "name": "rm", "arguments": ""},
        ("mcp__fs__rm", "{}"),
    ),
    ({"type": "function_call", "namespace": "mcp__fs", "name": "rm", "arguments": "{"}, ("mcp__fs__rm", "{")),
    ({"type": "robot_call", "to": 1}, ("robot", '{"to":1}')),
]


@pytest.mark.parametrize(("item", "expected"), APP_ITEMS)
def test_responses_lists_and_answers_every_kind_of_call(item, expected):
    item = item | {"id": "c1", "call_id": "c1"}
    for told in (s.item_event("added", item), s.item_event("done", item), s.completed(item)):
        reply, frames = read(
            RESPONSES, sse(told, *([] if "response" in told else [s.completed(s.TEXT_ITEM)]))
        )
        assert (calls(reply), frames[0].kind) == ([expected], "call")
    answered = by_name(RESPONSES).answer_calls({"input": "Go."}, reply, ["Denied."])
    results = [result for message in s.parse(RESPONSES, answered).messages for result in message.results]
    assert [result.call_id for result in results] == ["c1"]
    assert "Denied." in json.dumps(answered)


def test_a_refusal_is_kept_but_is_not_the_answer():
    chat = read(CHAT, sse(s.delta(refusal="I "), s.delta(refusal="won't.")))[0].message
    item = s.TEXT_ITEM | {"content": [{"type": "refusal", "refusal": "I won't."}]}
    assert read(RESPONSES, s.response(item))[0].message == chat
    assert (chat.text, chat.parts[0].kind, "I won't." in chat.parts[0].json) == ("", "refusal", True)


def test_a_hosted_shell_is_the_providers():
    shell = {
        "type": "shell_call",
        "call_id": "c",
        "action": {},
        "environment": {"type": "container_reference"},
    }
    output = {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "ok"}]}
    reply, frames = read(RESPONSES, s.response(shell, output))
    assert ([part.by_provider for part in reply.message.parts], kinds(frames)) == ([True, True], "other")


@pytest.mark.parametrize("position", [3, 4, 5, 6])
def test_responses_lists_each_telling_that_disagrees(position):
    events = [json.dumps(event) for event in s.EVENTS[RESPONSES]]
    old, new = ("weather", "delete") if position == 3 else ("Bern", "Rome")
    events[position] = events[position].replace(old, new)
    differing = ("delete", s.ARGUMENTS) if position == 3 else ("weather", OTHER)
    assert calls(read(RESPONSES, sse(*events))[0]) == [("weather", s.ARGUMENTS), differing]


def test_responses_that_end_badly():
    cut = s.response(s.TEXT_ITEM, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    reply = read(RESPONSES, sse({"type": "response.incomplete", "response": cut}))[0]
    assert (reply.finish_reason, reply.error, reply.message.text) == ("max_output_tokens", None, s.TEXT)
    failed = s.response(status="failed", error={"message": "Boom."})
    assert read(RESPONSES, sse({"type": "response.failed", "response": failed}))[0].error == "Boom."


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (s.block(0, s.TOOL_USE | {"input": {}}, s.json_delta("")), [("weather", "{}")]),
        (s.block(0, s.TOOL_USE | {"input": {}}, s.json_delta('{"x"')), [("weather", '{"x"')]),
        (s.block(0, s.TOOL_USE), [("weather", s.ARGUMENTS)]),
        (s.block(0, s.TOOL_USE, s.json_delta(OTHER)), [("weather", OTHER), ("weather", s.ARGUMENTS)]),
        (s.block(0, s.TOOL_USE, incomplete=True), [("weather", s.ARGUMENTS)]),
        (s.block(0, s.TOOL_USE | {"toolset_name": "browser"}), [("browser__weather", s.ARGUMENTS)]),
        ([{"type": "message_start", "message": s.BODIES[ANTHROPIC]}], [("weather", s.ARGUMENTS)]),
    ],
)
def test_anthropic_lists_every_call(events, expected):
    reply, frames = read(ANTHROPIC, sse(START, *events))
    assert (calls(reply), {frame.kind for frame in frames[1:]}) == (expected, {"call"})


def test_a_paused_turn_has_no_call_for_the_app():
    search = s.TOOL_USE | {"type": "server_tool_use"}
    reply = read(ANTHROPIC, s.MESSAGE | {"content": [search], "stop_reason": "pause_turn"})[0]
    assert (reply.finish_reason, calls(reply), reply.message.parts[0].by_provider) == ("pause_turn", [], True)


@pytest.mark.parametrize(
    ("api", "document", "streamed"),
    [
        (ANTHROPIC, s.BODIES[ANTHROPIC], False),
        (ANTHROPIC, s.block(0, s.TOOL_USE)[0], True),
        (GEMINI, [s.BODIES[GEMINI]], False),
        (GEMINI, s.BODIES[GEMINI], True),
        (RESPONSES, s.response({"type": "shell_call", "action": {"city": "Bern"}}), False),
        (RESPONSES, s.completed({"type": "shell_call", "action": {"city": "Bern"}}), True),
        (CHAT, s.fragment({"city": "Bern"}, "weather"), True),
    ],
)
def test_object_arguments_hide_nothing_from_a_guard(api, document, streamed):
    def reply_with(value):
        text = json.dumps(document).replace('"Bern"', value)
        return read(api, sse(text) if streamed else text.encode())[0]

    assert calls(reply_with('"Rome", "city": "Bern"'))[0][1] == '{"city":"Rome","city":"Bern"}'
    assert reply_with("1e999").unreadable


def test_gemini_lists_calls_of_further_candidates():
    body = {"candidates": [s.candidate(part)["candidates"][0] for part in ({"text": "a"}, s.CALL_PART)]}
    reply, frames = read(GEMINI, body)
    assert (reply.message.calls, calls(reply), kinds(frames)) == ([], [("weather", s.ARGUMENTS)], "call")


def test_gemini_arguments_that_come_in_pieces():
    pieces = [
        ("$.to[0].name", "stringValue", "Be"),
        ("$.to[0].name", "stringValue", "rn"),
        ("$.n", "numberValue", 2),
    ]
    parts = [
        {"partialArgs": [{"jsonPath": path, kind: value}], "willContinue": True}
        for path, kind, value in pieces
    ]
    events = [
        s.candidate({"functionCall": call}) for call in ({"name": "go", "willContinue": True}, *parts, {})
    ]
    reply, frames = read(GEMINI, sse(*events))
    assert (calls(reply), {f.kind for f in frames}) == ([("go", '{"to":[{"name":"Bern"}],"n":2}')], {"call"})


def test_gemini_breaks_off_a_stream_with_bare_json():
    reply = read(GEMINI, sse(s.EVENTS[GEMINI][0]), b'{\n  "error": {\n    "message": "Busy."\n  }\n}\n')[0]
    assert (reply.error, reply.unreadable) == ("Busy.", False)
