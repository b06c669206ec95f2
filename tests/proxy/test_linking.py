"""Requests find their session, agent and turn with no header."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import APIS, Call, Say, in_order, run_sdk, weather

TASK = "Research the climate of the Alps in winter"


def delegate(task: str):
    return "done"


def weather_agent(proxy, api="chat", **options):
    return proxy.agent(api, tools=[weather.get_weather], **options)


def column(proxy, name):
    return [row[name] for row in proxy.sql(f"SELECT {name} FROM steps ORDER BY started_at")]


@pytest.mark.parametrize("api", APIS)
def test_fifty_identical_agents_make_fifty_sessions(proxy, provider, api):
    same = Say(calls=[Call("get_weather", {"city": "Oslo"}, id=None if api == "gemini" else "call_0")])
    provider.script = in_order(same, same, Say("Cold."))
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: weather_agent(proxy, api).run("Weather?"), range(50)))
    assert proxy.sql("SELECT steps, tool_calls, status, count(*) AS n FROM sessions GROUP BY ALL") == [
        {"steps": 3, "tool_calls": 2, "status": "done", "n": 50}
    ]


@pytest.mark.parametrize("api", APIS)
def test_a_new_query_is_a_new_turn(proxy, provider, api):
    provider.script = weather.SCRIPT
    agent = weather_agent(proxy, api)
    agent.run("First?")
    agent.run("Second?")
    assert column(proxy, "step_index") == list(range(6))
    assert column(proxy, "turn_index") == [0, 0, 0, 1, 1, 1]
    assert column(proxy, "query") == ["First?"] * 3 + ["Second?"] * 3
    assert column(proxy, "linked_by")[:4:3] == [None, "history"]


def test_a_message_injected_among_results_starts_no_turn(proxy, provider):
    provider.script = weather.SCRIPT
    agent = weather_agent(proxy)
    agent.use_tools(agent.ask("Weather?").calls)
    agent.ask("Analyze the tool result.")
    assert proxy.sql("SELECT DISTINCT turn_index, query FROM steps") == [
        {"turn_index": 0, "query": "Weather?"}
    ]


@pytest.mark.parametrize("sdk", ["chat", "responses-chained", "anthropic"])
def test_an_sdks_retry_shares_its_session_and_index(start_proxy, provider, sdk):
    proxy = start_proxy("max_steps = 2")
    call = Say(calls=[Call("get_weather", {"city": "Oslo"})])
    provider.queue(Say("Busy", status=429), call, Say("Down", status=503), Say("Cold."))
    assert run_sdk(sdk, proxy.url, "Weather?", [weather.get_weather]) == "Cold."
    assert column(proxy, "step_index") == [0, 0, 1, 1]
    assert proxy.sql("SELECT steps, status FROM sessions") == [{"steps": 2, "status": "done"}]


@pytest.mark.parametrize("api", APIS)
def test_linking_survives_a_restart(proxy, provider, api):
    provider.script = weather.SCRIPT
    twins = [weather_agent(proxy, api) for _ in range(2)]
    firsts = [agent.ask(weather.QUERY) for agent in twins]
    proxy.restart()
    for agent, first in zip(twins, firsts, strict=True):
        agent.use_tools(first.calls)
        agent.send()
    assert proxy.sql("SELECT steps FROM sessions") == [{"steps": 2}] * 2
    assert set(column(proxy, "query")) == {weather.QUERY}
    assert len(proxy.sql("SELECT * FROM tool_calls WHERE status = 'ok'")) == 4


def test_rewritten_ids_and_a_cut_history_still_link(proxy, provider):
    provider.script = weather.SCRIPT
    agent = weather_agent(proxy)
    first = agent.ask(weather.QUERY)
    agent.use_tools(first.calls[::-1])
    for number, call in enumerate(first.calls):
        agent.history = json.loads(json.dumps(agent.history).replace(call.id, f"mine-{number}"))
    agent.use_tools(agent.send().calls)
    agent.history = [{"role": "user", "content": "A summary so far."}, *agent.history[-2:]]
    agent.send()
    assert column(proxy, "linked_by") == [None, "history", "tool_call_id"]
    for call in proxy.sql("SELECT * FROM tool_calls WHERE step_index < 2"):
        assert call["tool_result"] == weather.get_weather(**json.loads(call["tool_args"]))


def test_a_reused_id_does_not_merge_different_runs(proxy, provider):
    provider.script = lambda asked: (
        Say("Done.") if asked.step else Say(calls=[Call("get_weather", {"city": "Oslo"}, "call_0")])
    )
    agents = {query: weather_agent(proxy) for query in ("For my trip?", "For my paper?")}
    firsts = {query: agent.ask(query) for query, agent in agents.items()}
    for query, agent in agents.items():
        agent.use_tools(firsts[query].calls)
        assert agent.send().session == firsts[query].session


def test_a_header_or_path_pins_the_session(proxy):
    assert proxy.agent(headers={"x-steptape-session": "run 1"}).ask("One").session == "run 1"
    pinned = proxy.agent(headers={"x-steptape-agent": "critic"})
    pinned.url += "/s/run%201"
    pinned.ask("Two")
    pinned.url = proxy.url
    assert pinned.ask("Three").session == "run 1"
    assert column(proxy, "linked_by") == ["header", "path", "history"]
    assert column(proxy, "agent") == ["main", "critic", "critic"]
    assert proxy.http.get("/s/a%0Ab/openai/v1/models").status_code == 400


def test_a_deleted_name_starts_afresh(start_proxy):
    proxy = start_proxy("max_steps = 1")
    pinned = {"x-steptape-session": "nightly"}
    proxy.agent(headers=pinned).ask("One")
    assert proxy.cli("delete", "nightly").returncode == 0
    assert proxy.agent(headers=pinned).ask("Two").status == 200
    assert proxy.sql("SELECT query, step_index FROM steps") == [{"query": "Two", "step_index": 0}]


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        (
            {"x-claude-code-session-id": "s1"},
            {
                "x-claude-code-session-id": "s1",
                "x-claude-code-agent-id": "a1",
                "x-claude-code-agent-type": "review",
            },
        ),
        (
            {"session_id": "s1", "thread_id": "t1"},
            {
                "session-id": "s2",
                "thread-id": "t2",
                "x-codex-parent-thread-id": "t1",
                "x-openai-subagent": "review",
            },
        ),
    ],
)
def test_coding_agents_headers_give_the_tree(proxy, parent, child):
    first = proxy.agent(headers=parent).ask("Fix the bug.")
    assert proxy.agent(headers=child).ask("Look it over.").session == first.session == "s1"
    assert proxy.sql("SELECT agent, parent_step_id, turn_index FROM steps WHERE step_index = 1") == [
        {"agent": "review", "parent_step_id": first.step, "turn_index": 0}
    ]


def start_delegation(proxy, provider, query="Write a report."):
    provider.queue(Say(calls=[Call("delegate", {"task": TASK})]))
    return proxy.agent(tools=[delegate], system="You plan.").ask(query)


def test_a_sub_agent_on_another_provider_joins_and_can_be_detached(proxy, provider):
    parent = start_delegation(proxy, provider)
    child = proxy.agent("anthropic", system="You research.", key="another-key")
    joined = child.ask(f"Your task: {TASK}.")
    assert joined.session == parent.session
    assert proxy.sql("SELECT agent, parent_step_id, link_inferred FROM steps WHERE step_index = 1") == [
        {"agent": "delegate", "parent_step_id": parent.step, "link_inferred": True}
    ]
    assert proxy.cli("detach", joined.step).returncode == 0
    assert child.ask("And in summer?").session != parent.session
    assert sorted(row["steps"] for row in proxy.sql("SELECT steps FROM sessions")) == [1, 2]


def test_text_that_two_runs_offer_links_to_neither(proxy, provider):
    parents = {start_delegation(proxy, provider).session for _ in range(2)}
    assert proxy.agent(system="You research.").ask(TASK).session not in parents


def test_a_twin_whose_query_is_the_argument_is_another_run(proxy, provider):
    assert start_delegation(proxy, provider, TASK).session != start_delegation(proxy, provider, TASK).session


def test_a_short_or_echoed_answer_links_nothing(proxy, provider):
    provider.queue(Say("Yes."), Say(TASK))
    sessions = {proxy.agent().ask(query).session for query in ("Is it?", f"Repeat: {TASK}")}
    assert proxy.agent(system="Other.").ask(f"Yes. {TASK}").session not in sessions


def in_a_header(user):
    return {"headers": {"x-steptape-user": user}}


def in_the_body(user):
    return {"extra": {"user": user}}


@pytest.mark.parametrize("named", [in_a_header, in_the_body])
def test_users_who_say_the_same_keep_their_own_sessions(proxy, provider, named):
    provider.queue(Say("Overloaded.", status=529))
    failed = proxy.agent(**named("a")).ask("Hi")
    first, second = proxy.agent(**named("b")), proxy.agent(**named("c"))
    sessions = [agent.ask("Hi").session for agent in (first, second)]
    assert len({failed.session, *sessions}) == 3
    assert [agent.ask("Go on.").session for agent in (first, second)] == sessions


@pytest.mark.parametrize(("user", "joins"), [("a", True), ("b", False)])
def test_another_users_request_is_no_sub_agent(proxy, provider, user, joins):
    provider.queue(Say(calls=[Call("delegate", {"task": TASK})]))
    parent = proxy.agent(system="You plan.", **in_a_header("a")).ask("Report?")
    assert (
        proxy.agent(system="You research.", **in_a_header(user)).ask(TASK).session == parent.session
    ) == joins
