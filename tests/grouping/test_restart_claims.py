"""A stop holds a framework that starts its task again, and cannot lock strangers out."""

import pytest

from tests.grouping.apps import CAP, WALLS, App, column, declared, walled_pair
from tests.grouping.habits import chat_step, clock, system_passages
from tests.support import APIS, Call, Say, Tokens

MOST_CLAIMS = 3


def run_into_the_cap(app, topic):
    for step in range(CAP + 1):
        chat_step(app, topic, step)
    assert app.statuses == [200] * CAP + [402]


def start_again(app, topic):
    return chat_step(app.copy(history=[]), topic, 0)


@pytest.mark.parametrize("api", APIS)
def test_a_stop_claims_three_restarts_and_no_more(capped, topic, api):
    stopped = App(capped, api)
    run_into_the_cap(stopped, topic)
    answers = [start_again(stopped, topic) for _ in range(MOST_CLAIMS + 3)]
    assert [answer.status for answer in answers] == [402] * MOST_CLAIMS + [200] * 3
    assert [answer.session == stopped.session for answer in answers] == [True] * MOST_CLAIMS + [False] * 3


def test_a_stopped_agent_that_keeps_trying_earns_no_more_claims(capped, topic):
    stopped = App(capped)
    run_into_the_cap(stopped, topic)
    statuses = []
    for _ in range(MOST_CLAIMS + 3):
        assert stopped.send().status == 402
        statuses.append(start_again(stopped, topic).status)
    assert statuses == [402] * MOST_CLAIMS + [200] * 3


def test_an_operators_stop_claims_no_more_than_a_cap(proxy, topic):
    stopped = App(proxy)
    proxy.api.stop_session(chat_step(stopped, topic, 0).session)
    assert chat_step(stopped, topic, 1).status == 402
    assert [start_again(stopped, topic).status for _ in range(MOST_CLAIMS + 1)] == [402] * MOST_CLAIMS + [200]


@pytest.mark.parametrize("wall", WALLS)
def test_a_stop_claims_nothing_beyond_a_wall(guarded, topic, wall):
    stopped, stranger = walled_pair(guarded, wall, topic)
    run_into_the_cap(stopped, topic)
    answer = start_again(stranger, topic)
    assert answer.status == 200 and answer.session != stopped.session
    assert start_again(stopped, topic).status == 402


@pytest.mark.parametrize(("rewrite", "is_named"), [(clock, False), (system_passages, True)])
def test_a_prompt_that_varies_gives_a_restart_no_fresh_budget(capped, topic, rewrite, is_named):
    stopped = App(capped, user=topic if is_named else None, rewrites=[rewrite])
    run_into_the_cap(stopped, topic)
    answer = start_again(stopped, topic)
    assert (answer.status, answer.session) == (402, stopped.session)


def test_a_request_about_another_id_is_no_restart(capped, topic):
    orders = ("7f3a9c1e-52b4-4d6a-8e0f-1a2b3c4d5e6f", "c81d4e2b-90a7-4f35-b6c8-0e9d8f7a6b5c")
    stopped = App(capped)
    run_into_the_cap(stopped, f"{topic} order {orders[0]}")
    assert start_again(stopped, f"{topic} order {orders[1]}").status == 200


def test_a_restart_is_sized_by_its_own_tools(start_proxy):
    proxy = start_proxy({"tools": {"rules": [{"match": "delete_*", "action": "deny"}]}})
    usage, tools = Tokens(1000, 5), [declared("look", "Looks."), declared("delete_it", "Deletes. " * 2000)]
    for last_call in ("delete_it", "look"):
        app = App(proxy, tools=tools[:1])
        app.ask("Tidy the shed.", Say("", [Call("look", {})], usage=usage))
        app.tools = tools
        app.give("Rakes.", Say("", [Call(last_call, {})], usage=usage))
    assert column(proxy, "linked_by", app.session)[2] == "restart"
    first, second, *again = column(proxy, "tool_definition_tokens", app.session)
    assert first < second
    assert again == [first, second]


def test_a_restart_after_a_handoff_has_the_same_agents(start_proxy):
    proxy = start_proxy({"tools": {"rules": [{"match": "delete_*", "action": "deny"}]}})
    for last_call in ("delete_it", "look"):
        app = App(proxy, system="You are Triage.", tools=[declared("transfer_to_billing")])
        app.ask("Fix my bill.", Call("transfer_to_billing"))
        app.system, app.tools = "You are Billing.", [declared("look"), declared("delete_it")]
        app.give("Transferred.", Call(last_call))
    assert column(proxy, "agent", app.session) == ["Triage", "Billing"] * 2
    assert column(proxy, "steps", app.session, "agents") == [2, 2]
