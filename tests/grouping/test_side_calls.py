"""Embeddings and `@tool` runs join a session where the evidence is unique, and otherwise none."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from steptape.client import session, tool
from tests.grouping.apps import APP_TOKENS, WALLS, App, column, results_in, session_of, step_of, walled_pair
from tests.grouping.scenes import embed, home_of, under_way
from tests.support import Call, Say


@pytest.mark.parametrize("text", ["When does {} open?", "opening hours {}"], ids=["verbatim", "reworded"])
def test_an_embedding_joins_the_run_that_its_user_then_starts(proxy, topic, text):
    app = App(proxy, extra={"user": topic}, tags="search")
    step = embed(app, text.format(topic))
    app.ask(f"When does {topic} open?")
    assert home_of(proxy, step) == app.session
    row, costs = session_of(proxy, app.session), column(proxy, "cost_usd", app.session)
    assert (row["steps"], row["status"], row["cost_usd"]) == (1, "done", pytest.approx(sum(costs)))
    assert costs[0] > 0 and step_of(proxy, step)["tags"] == ["search"]


def test_an_unnamed_embedding_joins_the_run_that_asks_its_text(proxy, topic):
    apps = {f"When does the {place} of {topic} open?": App(proxy) for place in ("library", "museum")}
    steps = [embed(app, query) for query, app in apps.items()]
    for query, app in apps.items():
        app.ask(f"Use these notes: it is shut on Mondays.\n\nQuestion: {query}")
    assert [home_of(proxy, step) for step in steps] == [app.session for app in apps.values()]


def test_an_embedding_before_a_later_turn_joins_too(proxy, topic):
    app = App(proxy, user=topic)
    app.ask("Hi", f"Welcome to {topic}.")
    step = embed(app, f"When does {topic} open?")
    app.ask(f"When does {topic} open?")
    assert home_of(proxy, step) == app.session


def test_an_embedding_for_a_users_next_run_does_not_join_their_last(proxy, topic):
    earlier, later = App(proxy, user=topic), App(proxy, user=topic)
    earlier.ask("Hi", f"Welcome to {topic}.")
    step = embed(later, f"When does {topic} open?")
    later.ask(f"When does {topic} open?")
    assert home_of(proxy, step) == later.session != earlier.session


@pytest.mark.parametrize("is_named", [False, True])
def test_an_embedding_that_a_tool_makes_joins_the_run_that_called_it(proxy, topic, is_named):
    user = topic if is_named else None
    apps = {f"opening hours of the {place} in {topic}": App(proxy, user=user) for place in ("pool", "zoo")}
    for query, app in apps.items():
        app.ask("When is it open?", Call("search", {"query": query}))
    steps = [embed(app, query) for query, app in apps.items()]
    for app in apps.values():
        app.give("From nine.")
    assert [home_of(proxy, step) for step in steps] == [app.session for app in apps.values()]


@pytest.mark.parametrize("wall", WALLS)
def test_equal_embeddings_each_stay_on_their_side_of_a_wall(guarded, topic, wall):
    apps, query = walled_pair(guarded, wall, topic), f"When does {topic} open on a Sunday?"
    steps = [embed(app, query) for app in apps]
    for app in apps:
        app.ask(query)
    assert [home_of(guarded, step) for step in steps] == [app.session for app in apps]


@pytest.mark.parametrize("wall", ["user", "token"])
def test_an_embedding_does_not_join_a_run_beyond_a_wall(guarded, topic, wall):
    (one, other), query = walled_pair(guarded, wall, topic), f"When does {topic} open on a Sunday?"
    step = embed(one, query)
    other.ask(query)
    assert home_of(guarded, step) is None


@pytest.mark.parametrize("is_named", [False, True])
def test_an_embedding_that_fits_two_runs_joins_neither(proxy, topic, is_named):
    apps = [App(proxy, user=topic if is_named else None) for _ in range(2)]
    query = f"opening hours of the pool in {topic}"
    for app in apps:
        app.ask("When is it open?", Call("search", {"query": query}))
    step = embed(apps[0], query)
    for app in apps:
        app.give("From nine.")
    assert home_of(proxy, step) is None


def test_a_reworded_embedding_of_a_user_with_two_chats_joins_neither(proxy, topic):
    chats = [App(proxy, user=topic) for _ in range(2)]
    for chat, thing in zip(chats, ("lamp", "rug"), strict=True):
        chat.ask(f"I need a {thing}.", f"Which {thing} from {topic}?")
    step = embed(chats[1], "woollen rugs")
    chats[0].ask("A tall one.")
    assert home_of(proxy, step) is None


def test_an_unnamed_embedding_of_other_text_joins_nothing(proxy, topic):
    app = App(proxy)
    step = embed(app, f"A page of the {topic} handbook, on its way into the index.")
    app.ask(f"When does {topic} open?")
    assert home_of(proxy, step) is None


def test_a_run_that_began_with_an_embedding_replays_without_the_provider(proxy, provider, topic):
    app, query = App(proxy, extra={"user": topic}), f"When does {topic} open?"
    embed(app, query)
    app.ask(query, "At nine.")
    prefix, live_calls = f"/r/{proxy.api.create_replay(app.session).id}", len(provider.requests)
    embed(app, query, prefix)
    agent = proxy.agent(system=app.system, extra=app.extra)
    agent.url += prefix
    assert (agent.ask(query).text, len(provider.requests)) == ("At nine.", live_calls)


@pytest.fixture
def balance(guarded, monkeypatch, topic):
    """Runs a `@tool` that the model knows by the name `topic`, and gives the session that it was put in."""
    monkeypatch.setenv("STEPTAPE_URL", guarded.url)
    runs = []

    def run(value, token=APP_TOKENS[0], work=lambda: None, **arguments):
        monkeypatch.setenv("STEPTAPE_TOKEN", token)
        tool(name=topic)(lambda **arguments: work() or value)(**arguments)
        runs.append(value)
        query = f"SELECT session_id FROM steps WHERE kind = 'tool' AND text = '{topic}' ORDER BY started_at"
        return guarded.wait_for_rows(query, len(runs))[-1]["session_id"]

    return run


@pytest.mark.parametrize("wall", ["user", "pin", None])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_tool_run_that_fits_two_sessions_is_never_given_to_the_wrong_one(
    guarded, topic, balance, wall, order
):
    apps = walled_pair(guarded, wall or "key", topic)
    for app in apps:
        app.ask("My balance?", Call(topic))
    for number in order:
        mine, other = apps[number], apps[1 - number]
        assert balance(f"balance {number}") != other.session
        assert results_in(guarded, mine.session) in ([None], [f"balance {number}"])


@pytest.mark.parametrize("wall", ["user", "pin"])
def test_a_tool_that_is_run_again_is_not_given_to_anothers_equal_call(guarded, topic, balance, wall):
    mine, other = walled_pair(guarded, wall, topic)
    mine.ask("My balance?", Call(topic))
    assert balance("first try") == mine.session
    other.ask("My balance?", Call(topic))
    assert balance("second try") != other.session


def test_a_tool_that_starts_before_its_stream_ends_is_not_given_to_anothers_call(guarded, topic, balance):
    mine, other = walled_pair(guarded, "pin", topic, stream=True)
    other.ask("My balance?", Call(topic))
    started, streamed = threading.Event(), threading.Event()

    def work():
        started.set()
        streamed.wait(30)

    with ThreadPoolExecutor(1) as pool:
        with under_way(mine, "My balance?", Say(calls=[Call(topic)])):
            running = pool.submit(balance, "mine", work=work)
            assert started.wait(30)
        streamed.set()
        assert running.result() != other.session


def test_tool_runs_with_different_arguments_each_join_their_own_session(guarded, topic, balance):
    apps = walled_pair(guarded, "pin", topic)
    for app in apps:
        app.ask("My balance?", Call(topic, {"account": app.pin}))
    assert [balance(app.pin, account=app.pin) for app in apps] == [app.session for app in apps]
    assert [results_in(guarded, app.session) for app in apps] == [[app.pin] for app in apps]


def test_equal_tool_runs_in_session_blocks_each_join_their_own(guarded, topic, balance):
    apps = walled_pair(guarded, "pin", topic)
    for app in apps:
        app.ask("My balance?", Call(topic))
    for app in apps:
        with session(app.pin, token=app.token):
            assert balance(app.pin) == app.session
    assert [results_in(guarded, app.session) for app in apps] == [[app.pin] for app in apps]


def test_a_tool_run_does_not_join_a_call_beyond_a_pin_or_a_token(guarded, topic, balance):
    app = App(guarded, pin=topic, token=APP_TOKENS[0])
    app.ask("My balance?", Call(topic))
    assert balance("of another app", APP_TOKENS[1]) != app.session
    with session(f"{topic}-other", token=app.token):
        assert balance("of another pin") != app.session
    assert balance("mine") == app.session
    assert results_in(guarded, app.session) == ["mine"]
