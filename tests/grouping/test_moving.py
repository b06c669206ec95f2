"""Links are the same after a restart, and on another proxy of a team."""

import secrets

import pytest

from steptape.client import tool
from tests.grouping.apps import CAP, App, column, results_in, session_of, step_of
from tests.grouping.habits import REWRITES, STYLES, clock
from tests.grouping.scenes import (
    detach,
    embed,
    fan_out,
    steps_until_refused,
    under_way,
    wait_until_running,
    wrongly_joined,
)
from tests.support import APIS, Call, Say, wait_for
from tests.support.postgres import Postgres
from tests.support.valkey import Valkey


@pytest.fixture(scope="module")
def alone(start_shared):
    return start_shared({"max_steps": CAP})


@pytest.fixture(scope="module")
def team(start_shared, tmp_path_factory):
    with Postgres() as postgres, Valkey(tmp_path_factory.mktemp("valkey")) as valkey:
        config = {"max_steps": CAP, "team": {"database": postgres.new_database(), "valkey": valkey.url}}
        with start_shared(config) as first, start_shared(config) as second:
            yield first, second


class Restart:
    def __init__(self, proxy):
        self.proxy = proxy

    def move(self, apps):
        self.proxy.restart()


class Hop:
    def __init__(self, pair):
        self.proxy, self._other = pair

    def move(self, apps):
        self.proxy, self._other = self._other, self.proxy
        for app in apps:
            app.proxy = self.proxy


@pytest.fixture(params=["restart", "team"])
def site(request):
    """`site.move(apps)` leaves the apps with a proxy that did not relay their last replies."""
    if request.param == "restart":
        return Restart(request.getfixturevalue("alone"))
    return Hop(request.getfixturevalue("team"))


def stored_results(proxy, app):
    """Each proxy of a team writes its records in its own time."""
    return wait_for(lambda: [text for text in results_in(proxy, app.answers[0].session) if text])


def numbers(proxy, session, count):
    """Each step's turn and index."""
    query = f"SELECT turn_index, step_index FROM steps WHERE session_id = '{session}' ORDER BY started_at"
    return [tuple(row.values()) for row in proxy.wait_for_rows(query, count)]


def test_rewritten_runs_stay_whole_and_within_their_caps(site, topic):
    styles = list(STYLES)
    apps = {
        (rewrite, styles[(number + shift) % len(styles)]): App(site.proxy, api, rewrites=REWRITES[rewrite])
        for number, rewrite in enumerate(REWRITES)
        for shift, api in ((0, APIS[number // 3]), (2, APIS[number % 3]))
    }
    for step in range(CAP + 1):
        if step in (1, 4):
            site.move(apps.values())
        for (rewrite, style), app in apps.items():
            STYLES[style](app, f"{topic} {style} {rewrite}", step)
    assert {name: app.statuses for name, app in apps.items()} == {name: [200] * CAP + [402] for name in apps}
    assert len({app.session for app in apps.values()}) == len(apps)


def test_users_with_the_same_replies_keep_their_sessions_and_results(site, topic):
    apps = [
        App(site.proxy, api, user=f"{topic}-{api}-{n}", rewrites=[clock]) for api in APIS for n in range(3)
    ]
    for app in apps:
        app.ask("hi", f"Hello, this is {topic}.")
    site.move(apps)
    for app in apps:
        app.ask("My balance?", Call("lookup", {"bank": topic}, "functions.lookup:0"))
    site.move(apps)
    for app in apps:
        app.give(app.user)
    assert len({app.session for app in apps}) == len(apps)
    assert [stored_results(site.proxy, app) for app in apps] == [[app.user] for app in apps]


def test_only_proof_crosses_a_name(site, topic):
    by_text, by_id = App(site.proxy, user=f"{topic}-a"), App(site.proxy, user=f"{topic}-b")
    by_text.ask("Write me a motto.", f"Fortune favours {topic}, and those who read the small print.")
    by_id.ask("Book us a room.", Call("book", {"room": topic}, f"call_{secrets.token_hex(12)}"))
    site.move([by_text, by_id])
    assert by_text.copy(user=f"{topic}-c").ask("Shorter.").session != by_text.session
    assert by_id.copy(user=f"{topic}-c").give("Booked.").session == by_id.session


def test_the_history_chooses_among_equal_replies_and_a_tie_is_marked(site, topic):
    apps = [App(site.proxy, rewrites=[clock]) for _ in range(4)]
    for app, thing in zip(apps, ("lamp", "rug", "kettle", "kettle"), strict=True):
        app.ask(f"My {thing} came broken.", f"Shall {topic} send another?")
    opened = [app.session for app in apps]
    site.move(apps)
    answers = [app.ask("Yes") for app in apps]
    sessions = [answer.session for answer in answers]
    assert sessions[:2] == opened[:2] and set(sessions[2:]) == set(opened[2:])
    assert [step_of(site.proxy, each.step)["link_inferred"] for each in answers[:3]] == [False, False, True]


def test_an_agent_that_is_handed_back_to_is_the_same_agent(site, topic):
    app = App(site.proxy, system="You are Triage.")
    app.ask(f"{topic} charged me twice.", Call("transfer_to_Billing"))
    app.system = "You are Billing."
    app.give("Transferred.", Call("transfer_to_Triage"))
    site.move([app])
    app.system = "You are Triage."
    app.give("Transferred.")
    wait_for(lambda: len(column(site.proxy, "id", app.session)) == 3)
    assert column(site.proxy, "agent", app.session, "agents") == ["Triage", "Billing"]


def test_a_detach_holds(site, topic):
    parent, child = wrongly_joined(site.proxy, topic, {"tags": "parent"}, {"tags": "child", "user": topic})
    sessions = (parent.session, detach(child))
    site.move([parent, child])
    assert (steps_until_refused(parent, topic), steps_until_refused(child, topic)) == (CAP - 1, CAP - 2)
    assert (parent.answers[-1].session, child.answers[-1].session) == sessions
    rows = [session_of(site.proxy, session) for session in sessions]
    assert [(row["user_id"], row["tags"]) for row in rows] == [(None, ["parent"]), (topic, ["child"])]


def test_a_detached_agent_takes_its_next_sub_agent_along(site, topic):
    parent, child = wrongly_joined(site.proxy, topic)
    [task] = fan_out(child, topic, 1)
    sessions = (parent.session, detach(child))
    site.move([parent, child])
    assert App(site.proxy, system="Check it.").ask(task).session == sessions[1]
    assert child.give("Checked.").session == sessions[1]
    assert parent.ask("Another.").session == sessions[0]
    assert numbers(site.proxy, sessions[0], 2) == [(0, 0), (1, 1)]
    assert numbers(site.proxy, sessions[1], 5) == [(0, 0), (1, 1), (2, 2), (2, 3), (2, 4)]


def test_a_detached_agent_takes_its_tool_runs_along(team, topic, monkeypatch):
    _, child = wrongly_joined(team[0], topic)
    child.ask("Look it up.", Call("look_up", {"word": topic}))
    detached = detach(child)
    monkeypatch.setenv("STEPTAPE_URL", team[1].url)
    tool(name="look_up")(lambda word: word)(topic)
    runs = "SELECT session_id, turn_index FROM steps WHERE kind = 'tool' AND query LIKE 'Look it up%'"
    assert team[1].wait_for_rows(runs) == [{"session_id": detached, "turn_index": 2}]


def test_a_retry_follows_a_detach(team, topic):
    parent, child = apps = wrongly_joined(team[0], topic)
    assert [app.ask("Again.", Say("Overloaded.", status=529)).status for app in apps] == [529] * 2
    sessions = (parent.session, detach(child))
    assert tuple(app.copy(proxy=team[1]).send().session for app in apps) == sessions
    assert numbers(team[1], sessions[1], 4) == [(0, 0), (1, 1), (2, 2), (2, 2)]
    assert numbers(team[1], sessions[0], 3) == [(0, 0), (1, 1), (1, 1)]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_the_retry_of_a_call_that_was_under_way_follows_a_detach(site, topic, is_stopped):
    _, child = wrongly_joined(site.proxy, topic)
    with under_way(child, "Again.", Say("Overloaded.", status=529)):
        detached = detach(child)
        if is_stopped:
            site.proxy.api.stop_session(detached)
    retried = child.send()
    assert (retried.status, retried.session) == (402 if is_stopped else 200, detached)


def test_a_detach_frees_the_first_session_of_the_name_that_left(site, topic):
    parent, child = wrongly_joined(site.proxy, topic, child_labels={"user": f"{topic}-a"})
    detach(child)
    site.move([parent, child])
    assert parent.copy(user=f"{topic}-b").ask("Another.").session == parent.session
    assert parent.copy(user=f"{topic}-a").ask("A third.").session != parent.session


def test_tags_add_up(site, topic):
    app = App(site.proxy, tags="search")
    app.ask(f"Find {topic}.", f"{topic} is a town.")
    site.move([app])
    app.tags = "review"
    app.ask("Is that so?")
    wait_for(lambda: len(column(site.proxy, "id", app.session)) == 2)
    assert sorted(session_of(site.proxy, app.session)["tags"]) == ["review", "search"]
    assert column(site.proxy, "tags", app.session) == [["search"], ["review"]]


def test_an_embedding_joins_a_run_on_the_other_proxy(team, topic):
    query = f"When does {topic} open?"
    step = embed(App(team[0], user=topic), query)
    session = App(team[1], user=topic).ask(query).session
    wait_for(lambda: len(column(team[1], "id", session)) == 2, timeout=10)
    assert step_of(team[0], step)["session_id"] == session


def test_a_reply_under_way_shows_as_running_on_the_other_proxy(team, topic):
    app, query = App(team[0], stream=True), f"Tell me of {topic}."
    with under_way(app, query, Say(f"{topic} lies where two rivers meet.")):
        listed = wait_until_running(team[1], query)
    assert listed == app.session
    wait_for(lambda: session_of(team[1], listed)["status"] == "done")


def test_a_stop_reaches_a_fan_out_on_the_other_proxy(team, topic):
    parent = App(team[0])
    tasks = fan_out(parent, topic, 20)
    team[0].api.stop_session(parent.session)
    answers = [App(team[1], system="Check it.").ask(task) for task in tasks]
    assert [(answer.status, answer.session) for answer in answers] == [(402, parent.session)] * 20


def test_two_proxies_together_let_a_stop_claim_three_restarts(team, topic):
    stopped, query = App(team[0]), f"Tell me of {topic}."
    team[0].api.stop_session(stopped.ask(query, f"{topic} is a town.").session)
    assert stopped.ask("More.").status == 402
    assert [App(team[number % 2]).ask(query).status for number in range(5)] == [402] * 3 + [200] * 2
