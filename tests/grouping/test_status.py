"""A session's status is true at each moment."""

import pytest

from tests.grouping.apps import App, declared, session_of
from tests.grouping.scenes import under_way, wait_until_running
from tests.support import APIS, Call, Say

every_api = pytest.mark.parametrize("api", APIS)
MUST_CALL = {
    "chat": {"tool_choice": "required"},
    "responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "any"}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
}
FINAL_TOOLS = {
    "pydantic-ai": declared("final_result", "The final response which ends this conversation"),
    "langchain": declared("WeatherReport", "The weather in a city."),
    "smolagents": declared("final_answer", "Gives the answer to the task."),
}


def status(app):
    return session_of(app.proxy, app.session)["status"]


@pytest.mark.parametrize(("api", "stream"), [*((api, True) for api in APIS), ("chat", False)])
@pytest.mark.parametrize("earlier_turns", [0, 1])
def test_a_session_is_running_while_a_reply_is_under_way(proxy, topic, api, stream, earlier_turns):
    app, query = App(proxy, api, stream=stream), f"Tell me of {topic}."
    for _ in range(earlier_turns):
        app.ask(query, f"{topic} is a town.")
        assert status(app) == "done"
    with under_way(app, query, Say(f"{topic} lies where two rivers meet, and has a fair each autumn.")):
        listed = wait_until_running(proxy, query)
    row = session_of(proxy, app.session)
    assert (row["id"], row["status"], row["steps"]) == (listed, "done", earlier_turns + 1)


def test_a_session_is_running_until_the_last_of_its_replies_has_ended(proxy, topic):
    slow, quick, query = App(proxy, pin=topic, stream=True), App(proxy, pin=topic), f"Tell me of {topic}."
    with under_way(slow, query, Say("It lies where two rivers meet.")):
        wait_until_running(proxy, query)
        quick.ask("Give this chat a title.")
        assert status(quick) == "running"
    assert status(slow) == "done"


def test_a_session_is_running_after_a_sub_agent_has_answered_and_before_its_caller_has(proxy, topic):
    parent, task = App(proxy), f"Compare the prices of {topic} and its rivals"
    parent.ask("Write a report.", Call("delegate", {"task": task}))
    assert App(proxy, system="Do research.").ask(task, "They are equal.").session == parent.session
    assert status(parent) == "running"
    parent.give("They are equal.")
    assert status(parent) == "done"


@every_api
@pytest.mark.parametrize("framework", FINAL_TOOLS)
def test_a_run_that_ends_on_a_final_answer_tool_is_done(proxy, topic, api, framework):
    final = FINAL_TOOLS[framework]
    app = App(proxy, api, tools=[declared("get_weather"), final], extra=MUST_CALL[api])
    app.ask(f"Weather in {topic}?", Call("get_weather", {"city": topic}))
    assert status(app) == "running"
    app.give("Dry.", Call(final.__name__, {"answer": f"Dry in {topic}."}))
    assert status(app) == "done"


@every_api
def test_a_run_whose_answer_is_a_schema_forced_by_name_is_done(proxy, topic, api):
    name = "WeatherReport"
    forced = {
        "chat": {"tool_choice": {"type": "function", "function": {"name": name}}},
        "responses": {"tool_choice": {"type": "function", "name": name}},
        "anthropic": {"tool_choice": {"type": "tool", "name": name}},
        "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [name]}}},
    }
    app = App(proxy, api, tools=[declared(name)], extra=forced[api])
    app.ask(f"Weather in {topic}?", Call(name, {"answer": "Dry."}))
    assert status(app) == "done"


def test_a_final_answer_beside_another_call_ends_the_run(proxy, topic):
    app = App(proxy, tools=[declared("log"), FINAL_TOOLS["pydantic-ai"]], extra=MUST_CALL["chat"])
    app.ask(f"Weather in {topic}?", Say(calls=[Call("log"), Call("final_result", {"answer": "Dry."})]))
    assert status(app) == "done"


def test_a_final_answer_that_the_framework_rejects_goes_on_in_its_session(proxy, topic):
    app = App(proxy, tools=[declared("get_weather"), FINAL_TOOLS["pydantic-ai"]], extra=MUST_CALL["chat"])
    app.ask(f"Weather in {topic}?", Call("final_result", {"answer": None}))
    app.give("1 validation error. Try again.", Call("get_weather", {"city": topic}))
    assert status(app) == "running"


@pytest.mark.parametrize("name", ["GetWeather", "Search", "get_final_price"])
def test_an_ordinary_tool_that_must_be_called_does_not_end_the_run(proxy, topic, name):
    app = App(proxy, tools=[declared(name)], extra=MUST_CALL["chat"])
    app.ask(f"What of {topic}?", Call(name, {"about": topic}))
    assert status(app) == "running"
