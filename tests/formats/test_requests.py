"""Reading requests, and editing them."""

import json

import pytest

from steptape.tracer.conversation import Media, Message, Text, Tool, ToolCall, ToolResult
from steptape.tracer.errors import UnreadableError
from steptape.tracer.formats.registry import by_name, for_request
from steptape.tracer.jsontext import loads_exact
from tests.formats import samples as s
from tests.formats.samples import ANTHROPIC, APIS, CHAT, GEMINI, RESPONSES, fresh, parse, read, sse

each_api = pytest.mark.parametrize("api", APIS)


def streamed_reply(api):
    return read(api, sse(*s.EVENTS[api]))[0]


@each_api
def test_one_conversation_reads_the_same_in_every_format(api):
    request = parse(api, s.REQUESTS[api])
    assert (request.model, request.system, request.max_output_tokens) == ("m", "Be brief.", 50)
    assert request.tools == (Tool("weather", "", s.SCHEMA),)
    assert request.messages == (
        Message("user", (Text("Weather?"),)),
        Message("assistant", (Text(s.TEXT), ToolCall("c1", "weather", s.ARGUMENTS))),
        Message("user", (ToolResult("c1", None, '{"c":7}'),)),
    )


@each_api
def test_parameters_are_what_changes_the_answer(api):
    idle = {"labels": {"a": "b"}} if api == GEMINI else {"stream": True, "metadata": {"a": "b"}}
    request = parse(api, s.REQUESTS[api] | idle | {"top_p": None, "seed": 0})
    assert request.parameters == parse(api, s.REQUESTS[api]).parameters | {"seed": 0}


@each_api
@pytest.mark.parametrize("document", [None, [], {}, "text", {"messages": 1, "input": 1, "contents": 1}])
def test_what_is_no_request_is_refused(api, document):
    with pytest.raises(UnreadableError, match="the body is not"):
        parse(api, document)


def test_media_is_the_same_in_any_wrapping():
    url, source = (
        "data:image/png;base64,c2ln+/8=",
        {"type": "base64", "media_type": "image/png", "data": "c2ln+/8="},
    )
    documents = {
        CHAT: {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]},
        RESPONSES: {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]},
        ANTHROPIC: {"messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]},
        GEMINI: {"contents": {"parts": {"inline_data": {"mime_type": "image/png", "data": "c2ln-_8"}}}},
    }
    assert {parse(api, each).messages[0].parts for api, each in documents.items()} == {
        (Media("image/png", "c2ln+/8="),)
    }


@pytest.mark.parametrize("user_id", ['{"device_id":"d","session_id":"s1"}', "user_d_account__session_s1"])
def test_claude_code_names_its_session_and_its_attribution_is_left_out(user_id):
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1;", "Be brief.")]
    document = {"messages": [], "system": system, "metadata": {"user_id": user_id}}
    request = parse(ANTHROPIC, document)
    assert (request.system, request.client_session, "s1" in request.user) == ("Be brief.", "s1", False)
    assert by_name(ANTHROPIC).replace_system(document, "New.")["system"][0] == system[0]


def test_built_in_tools_are_named_as_their_calls_and_hold_no_credential():
    tools = [
        {"type": "computer_use_preview"},
        {"type": "web_search_preview_2025_03_11"},
        {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]},
        {"type": "mcp", "server_label": "fs", "authorization": "SECRET", "headers": {"k": "SECRET"}},
    ]
    responses = parse(
        RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "shell"}]}], "tools": tools}
    )
    servers = [{"name": "fs", "authorization_token": "SECRET"}]
    tools = [{"type": "bash_20250124", "name": "bash"}, {"type": "browser_toolset_20260801"}]
    anthropic = parse(ANTHROPIC, {"messages": [], "tools": tools, "mcp_servers": servers})
    offered = [(tool.full_name, tool.by_provider) for tool in responses.tools + anthropic.tools]
    assert [name for name, hosted in offered if hosted] == ["web_search", "mcp__fs__*", "mcp__fs__*"]
    assert [name for name, hosted in offered if not hosted] == [
        "computer",
        "crm__find",
        "shell",
        "bash",
        "browser__*",
    ]
    assert "SECRET" not in repr((responses, anthropic))


def test_gemini_schemas_become_json_schema():
    properties = {
        "type": {"type": "STRING", "nullable": True, "max_length": "3"},
        "floor_no": {"type": "ARRAY", "items": {"type": "INTEGER", "enum": ["1"]}},
    }
    declared = {
        "name": "f",
        "parameters": {"type": 6, "properties": properties, "propertyOrdering": ["type"]},
    }
    assert parse(GEMINI, {"contents": [], "tools": {"function_declarations": declared}}).tools[0].schema == {
        "type": "object",
        "properties": {
            "type": {"type": ["string", "null"], "maxLength": 3},
            "floor_no": {"type": "array", "items": {"type": "integer", "enum": [1]}},
        },
    }


@pytest.mark.parametrize(
    ("api", "path"),
    [
        *s.PATHS.items(),
        (CHAT, "/openai/deployments/m/chat/completions"),
        (ANTHROPIC, "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict"),
        (ANTHROPIC, "/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict"),
        (GEMINI, "/v1/projects/p/locations/l/publishers/google/models/m%3AgenerateContent"),
    ],
)
def test_the_model_is_read_and_replaced_where_it_is_named(api, path):
    wire, document = for_request("POST", path), fresh(s.REQUESTS[api])
    if "/m" in path.replace("/messages", ""):
        document.pop("model", None)
    assert (wire.name, wire.parse_request(path, document).model) == (api, "m")
    assert wire.parse_request(*wire.replace_model(path, document, "a/b\\1@2")).model == "a/b\\1@2"


@each_api
@pytest.mark.parametrize("system", ["New.", ""])
def test_replace_system(api, system):
    request = parse(api, by_name(api).replace_system(fresh(s.REQUESTS[api]), system))
    assert (request.system, request.messages) == (system, parse(api, s.REQUESTS[api]).messages)


def test_asking_for_usage_changes_no_other_value():
    def asked(body):
        return by_name(CHAT).ask_usage(body, loads_exact(body))

    start = b'{"stream": true, "x": [1.10, "\\ud83d"] '
    assert asked(start + b"}\n") == start + b',"stream_options":{"include_usage":true}}\n'
    merged = asked(b'{"stream": true, "x": [1.10 ], "stream_options": {"a": 1, "include_usage": false}}')
    assert b"[1.10 ]" in merged
    assert json.loads(merged)["stream_options"] == {"a": 1, "include_usage": True}
    assert json.loads(asked(start + b', "stream_options": null}'))["x"] == [1.1, "\ud83d"]
    assert asked(b'{"stream": true, "stream_options": {"include_usage": true}}') is asked(b"{}") is None


def test_replacing_a_result_keeps_signed_blocks_media_and_cache_marks():
    image, mark = (
        {"type": "image", "source": {"type": "url", "url": "u"}},
        {"cache_control": {"type": "ephemeral"}},
    )

    def document(*content):
        result = {"type": "tool_result", "tool_use_id": "c1", "content": list(content)}
        said = {"role": "assistant", "content": [s.THINKING, s.TOOL_USE]}
        return fresh({"messages": [said, {"role": "user", "content": [result]}]})

    long = document({"type": "text", "text": "a"}, image, {"type": "text", "text": "b"} | mark)
    assert by_name(ANTHROPIC).replace_results(long, {0: "cut"}) == document(
        {"type": "text", "text": "cut"} | mark, image
    )


@each_api
def test_answer_calls_appends_the_reply_and_an_error(api):
    reply = streamed_reply(api)
    *history, said, answer = parse(
        api, by_name(api).answer_calls(fresh(s.REQUESTS[api]), reply, ["No."])
    ).messages
    assert (tuple(history), said) == (parse(api, s.REQUESTS[api]).messages, reply.message)
    assert [(result.call_id, "No." in result.text) for result in answer.results] == [("c1", True)]


def test_signatures_are_sent_back():
    answered = by_name(ANTHROPIC).answer_calls({"messages": []}, streamed_reply(ANTHROPIC), ["No."])
    assert answered["messages"][0]["content"] == s.BODIES[ANTHROPIC]["content"]
    parts = [
        {"text": "a"},
        {"text": "", "thoughtSignature": "c2ln"},
        s.CALL_PART | {"thoughtSignature": "Yg=="},
    ]
    reply = read(GEMINI, sse(*map(s.candidate, parts)))[0]
    assert by_name(GEMINI).answer_calls({"contents": []}, reply, ["No."])["contents"][0]["parts"] == parts
    pieces = [
        {"type": "reasoning.text", "text": "a"},
        {"type": "reasoning.text", "text": "b", "signature": "s"},
    ]
    reply = read(CHAT, sse(*(s.delta(reasoning_details=[piece]) for piece in pieces), *s.EVENTS[CHAT]))[0]
    said = by_name(CHAT).answer_calls({"messages": []}, reply, ["No."])["messages"][0]
    assert said["reasoning_details"] == [{"type": "reasoning.text", "text": "ab", "signature": "s"}]


HELD = [
    (RESPONSES, {"previous_response_id": "r0", "input": "More."}),
    (RESPONSES, {"conversation": {"id": "v1"}, "input": "More."}),
    (ANTHROPIC, {"thread": {"type": "continue", "previous_message_id": "r0"}, "messages": [s.QUERY]}),
]


@pytest.mark.parametrize(("api", "document"), HELD)
def test_where_the_provider_holds_the_history_only_the_answer_is_sent(api, document):
    request = parse(api, by_name(api).answer_calls(fresh(document), streamed_reply(api), ["No."]))
    assert (request.continues, request.conversation) in (("r1", None), (None, "v1"))
    assert [result.text for message in request.messages for result in message.parts] == ["No."]


@pytest.mark.parametrize(("api", "document"), HELD)
def test_inline_history(api, document):
    reply, first = streamed_reply(api), parse(api, s.REQUESTS[api])
    request = parse(api, by_name(api).inline_history(fresh(document), [(fresh(s.REQUESTS[api]), reply)]))
    assert request.messages == (*first.messages, reply.message, *parse(api, document).messages)
    assert (request.continues, request.conversation, request.stored) == (None, None, True)
    assert request.tools == (first.tools if api == ANTHROPIC else ())  # only a thread inherits them


def test_reasoning_that_only_the_provider_could_look_up_is_not_sent():
    reply = read(RESPONSES, s.response({"type": "reasoning", "id": "rs1", "summary": []}, s.CALL_ITEM))[0]
    items = by_name(RESPONSES).answer_calls({"input": [], "store": False}, reply, ["No."])["input"]
    assert [(item["type"], item.get("id")) for item in items] == [
        ("function_call", None),
        ("function_call_output", None),
    ]
