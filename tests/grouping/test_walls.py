"""Who sent a request outranks what it says."""

import secrets

import pytest

from tests.grouping.apps import CAP, WALLS, App, column, results_in, session_of, step_of, walled_pair
from tests.grouping.habits import REWRITES, clock, numbered_tool_step, system_passages
from tests.support import APIS, Call, Say

every_api = pytest.mark.parametrize("api", APIS)
every_wall = pytest.mark.parametrize("wall", WALLS)
NUMBERED_IDS = (
    "functions.lookup:0",
    "call_0",
    "functions.look_up_customer_account:12",
    "call_000000000000000001",
)


def random_id():
    return f"call_{secrets.token_hex(12)}"


def greet(apps, topic):
    for app in apps:
        app.ask("hi", f"Hello, this is {topic}. How can I help?")


@every_api
@every_wall
@pytest.mark.parametrize("rewrite", [clock, system_passages])
def test_people_who_get_the_same_greeting_keep_a_session_each(guarded, topic, api, wall, rewrite):
    apps = walled_pair(guarded, wall, topic, api=api, rewrites=[rewrite])
    greet(apps, topic)
    answers = [app.ask("Where is my order?", "On its way.") for app in apps]
    answers += [app.ask("Thanks") for app in reversed(apps)]
    assert apps[0].session != apps[1].session
    assert not any(step_of(guarded, answer.step)["link_inferred"] for answer in answers)


@pytest.mark.parametrize(
    ("api", "naming"),
    [
        ("chat", lambda name: {"user": name}),
        ("responses", lambda name: {"safety_identifier": name}),
        ("anthropic", lambda name: {"metadata": {"user_id": name}}),
    ],
    ids=["chat", "responses", "anthropic"],
)
def test_a_name_in_the_body_is_a_wall_too(proxy, topic, api, naming):
    names = [f"{topic}-{number}" for number in range(20)]
    apps = [App(proxy, api, extra=naming(name), rewrites=[clock]) for name in names]
    greet(apps, topic)
    for app in apps:
        app.ask("Where is my order?")
    assert [session_of(proxy, app.session)["user_id"] for app in apps] == names


def test_one_users_steps_do_not_spend_anothers_budget(guarded, topic):
    quiet, busy = walled_pair(guarded, "user", topic, rewrites=[clock])
    quiet.ask(f"hi {topic}", "Hello. How can I help?")
    busy.history = list(quiet.history)  # The app gave this user the greeting from its own cache.
    for step in range(CAP + 1):
        busy.ask(f"Question {step}?", f"Answer {step} of {topic}.")
    assert quiet.ask("Where is my order?").status == 200
    assert busy.statuses == [200] * CAP + [402]


@every_wall
def test_deleting_one_persons_sessions_leaves_all_of_anothers(guarded, topic, wall):
    leaver, stayer = walled_pair(guarded, wall, topic, rewrites=[clock])
    greet([leaver, stayer], topic)
    leaver.ask(f"Forget me, {topic}.")
    stayer.ask(f"Remember me, {topic}.")
    guarded.api.delete_session(leaver.answers[0].session)
    left = guarded.sql(f"SELECT new_input FROM steps WHERE new_input LIKE '% me, {topic}.'")
    assert left == [{"new_input": f"Remember me, {topic}."}]
    stayer.ask("Still there?")
    assert session_of(guarded, stayer.session)["steps"] == 3


@every_api
@every_wall
def test_a_result_is_stored_under_its_own_call_when_ids_are_numbered(guarded, topic, api, wall):
    apps = walled_pair(guarded, wall, topic, api=api, rewrites=[clock])
    for app in apps:
        app.ask(f"My balance at {topic}?", Call("lookup", {}, "functions.lookup:0"))
    for app, balance in zip(apps, ("10", "20"), strict=True):
        app.give(balance)
    assert [results_in(guarded, app.answers[0].session) for app in apps] == [["10"], ["20"]]


@pytest.mark.parametrize("call_id", NUMBERED_IDS)
@pytest.mark.parametrize("same_arguments", [False, True])
def test_a_numbered_id_does_not_mix_unnamed_runs(proxy, topic, call_id, same_arguments):
    apps = {thing: App(proxy, rewrites=[clock]) for thing in ("lamp", "rug", "kettle")}
    for thing, app in apps.items():
        arguments = {"shop": topic} if same_arguments else {"shop": topic, "item": thing}
        app.ask(f"Where is my {thing}?", Call("lookup", arguments, call_id))
    for thing, app in apps.items():
        app.give(thing)
    assert [results_in(proxy, app.session) for app in apps.values()] == [[thing] for thing in apps]


@every_api
def test_an_id_that_the_provider_made_lets_several_people_share_a_thread(proxy, topic, api):
    first = App(proxy, api, user=f"{topic}-a")
    first.ask("Book us a room.", Call("book", {"room": topic}, random_id()))
    second = first.copy(user=f"{topic}-b")
    assert second.give("Booked.").session == first.session
    assert column(proxy, "user_id", first.session) == [first.user, second.user]
    assert results_in(proxy, first.session) == ["Booked."]


@every_api
def test_an_id_earlier_in_a_shared_thread_is_proof_too(proxy, topic, api):
    first = App(proxy, api, user=f"{topic}-a")
    first.ask("Book us a room.", Call("book", {"room": topic}, random_id()))
    first.give("Booked.", f"The room {topic} is yours.")
    assert first.copy(user=f"{topic}-b").ask("Add a projector.").session == first.session


@every_wall
@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_thread_that_the_provider_holds_crosses_a_name_and_no_other_wall(guarded, topic, wall, field):
    first, second = walled_pair(guarded, wall, topic, api="responses")
    if field == "conversation":
        first.extra = {field: f"conv_{secrets.token_hex(24)}"}
    reply_id = first.ask(f"Book us {topic}.").response.json()["id"]
    second.extra = first.extra or {field: reply_id}
    answer = second.ask("Add a projector.")
    is_linked = step_of(guarded, answer.step)["previous_step_id"] is not None
    assert (answer.session == first.session, is_linked) == (wall == "user", wall == "user")


@every_api
@pytest.mark.parametrize("wall", ["pin", "token"])
def test_not_even_a_random_id_crosses_a_pin_or_a_token(guarded, topic, api, wall):
    first, second = walled_pair(guarded, wall, topic, api=api)
    first.ask("Book us a room.", Call("book", {"room": topic}, random_id()))
    second.history = list(first.history)
    row = step_of(guarded, second.give("Booked.").step)
    assert row["session_id"] != first.session and row["previous_step_id"] is None
    assert results_in(guarded, first.session) == [None]


@every_api
def test_a_copied_text_does_not_cross_a_name(proxy, topic, api):
    first = App(proxy, api, user=f"{topic}-a")
    first.ask("Write me a motto.", f"Fortune favours {topic}, and those who read the small print.")
    assert first.copy(user=f"{topic}-b").ask("Shorter.").session != first.session


@pytest.mark.parametrize("call_id", NUMBERED_IDS)
def test_a_numbered_id_does_not_cross_a_name(proxy, topic, call_id):
    first = App(proxy, user=f"{topic}-a")
    first.ask("My balance?", Call("lookup", {"bank": topic}, call_id))
    assert first.copy(user=f"{topic}-b").give("20").session != first.session
    assert results_in(proxy, first.session) == [None]


def test_a_random_id_that_two_sessions_were_given_proves_nothing(proxy, topic):
    """A gateway's cache gives everyone who asks the same the very same reply."""
    cached = Call("lookup", {"bank": topic}, random_id())
    apps = [App(proxy, user=f"{topic}-{letter}", rewrites=[clock]) for letter in "ab"]
    opened = [app.ask("My balance?", cached).session for app in apps]
    assert apps[0].copy(user=f"{topic}-c").give("30").session not in opened
    assert [app.give(app.user).session for app in apps] == opened
    assert [results_in(proxy, session) for session in opened] == [[app.user] for app in apps]


def test_a_pin_makes_one_session_of_many_users(proxy, topic):
    apps = [App(proxy, pin=topic, user=f"{topic}-{letter}", rewrites=[clock]) for letter in "ab"]
    greet(apps, topic)
    for app in apps:
        app.ask("Where is my order?")
    assert {app.session for app in apps} == {topic}
    assert column(proxy, "user_id", topic) == [app.user for app in apps] * 2


def test_one_pin_under_two_tokens_is_two_sessions(guarded, topic):
    apps = walled_pair(guarded, "token", topic, pin=topic)
    greet(apps, topic)
    guarded.api.delete_session(apps[0].session)
    assert session_of(guarded, apps[1].session)["steps"] == 1


@every_api
def test_a_request_that_names_nobody_continues_a_named_session(proxy, topic, api):
    app = App(proxy, api, user=topic, rewrites=[clock])
    greet([app], topic)
    app.user = None
    app.ask("Where is my order?")
    assert session_of(proxy, app.session)["user_id"] == topic


def test_an_unnamed_step_is_no_bridge_between_two_users(proxy, topic):
    first = App(proxy, user=f"{topic}-a")
    greet([first], topic)
    first.user = None
    first.ask("Where is my order?", f"It left {topic} this morning.")
    assert first.copy(user=f"{topic}-b").ask("And mine?").session != first.session


def test_an_unnamed_session_belongs_to_the_first_user_who_continues_it(proxy, topic):
    visitor = App(proxy)
    greet([visitor], topic)
    first, second = (visitor.copy(user=f"{topic}-{letter}") for letter in "ab")
    assert first.ask("I have signed in.").session == visitor.session
    assert second.ask("So have I.").session != visitor.session


def test_a_user_is_given_their_own_session_before_an_unnamed_one(proxy, topic):
    named = App(proxy, user=topic, rewrites=[clock])
    greet([App(proxy, rewrites=[clock]), named, App(proxy, rewrites=[clock])], topic)
    assert named.ask("Where is my order?").session == named.answers[0].session


@pytest.mark.parametrize("rewrite", ["clock", "elided", "window", "many"])
def test_one_users_overlapping_runs_stay_apart(proxy, topic, rewrite):
    apps = {thing: App(proxy, user=topic, rewrites=REWRITES[rewrite]) for thing in ("lamp", "rug", "kettle")}
    for step in range(4):
        for thing, app in apps.items():
            numbered_tool_step(app, f"{topic} {thing}", step)
    assert [session_of(proxy, app.session)["steps"] for app in apps.values()] == [4] * 3


def test_a_user_who_says_hello_again_starts_a_new_session(proxy, topic):
    earlier, later = App(proxy, user=topic), App(proxy, user=topic)
    for app in (earlier, later):
        greet([app], topic)
        app.ask("Where is my order?")
    assert earlier.session != later.session


@every_api
def test_a_run_whose_key_is_rotated_on_each_step_is_whole(proxy, topic, api):
    app = App(proxy, api, rewrites=REWRITES["many"])
    for step in range(4):
        app.key = f"key-{step}"
        app.ask(f"Question {step}?", f"The answer of {topic} is {'very ' * step}simple.")
    assert len(set(column(proxy, "key_hash", app.session))) == 4


def test_a_run_that_moves_between_providers_is_whole(proxy, topic):
    app = App(proxy, rewrites=[clock])
    for api in APIS:
        app.api, app.key = api, f"key-of-{api}"
        app.ask("Who answers now?", f"It is {api}, for {topic}.")
    assert session_of(proxy, app.session)["steps"] == len(APIS)


def test_the_key_chooses_where_nothing_else_does(proxy, topic):
    apps = [App(proxy, key=f"key-{letter}", rewrites=[clock]) for letter in "abc"]
    greet(apps, topic)
    for number in (1, 0, 2):
        apps[number].ask("Where is my order?")
    assert len({app.session for app in apps}) == 3


def test_the_history_outranks_the_key(proxy, topic):
    apps = {thing: App(proxy, key=f"key-{thing}", rewrites=[clock]) for thing in ("lamp", "rug")}
    for thing, app in apps.items():
        app.ask(f"My {thing} came broken.", f"Shall {topic} send another?")
    apps["lamp"].key, apps["rug"].key = apps["rug"].key, apps["lamp"].key
    for app in apps.values():
        app.ask("Yes")
    assert apps["lamp"].session != apps["rug"].session


@every_wall
def test_a_sub_agent_does_not_join_across_a_wall(guarded, topic, wall):
    parent, stranger = walled_pair(guarded, wall, topic)
    task = f"Compare the delivery times of {topic} and its rivals"
    parent.ask("Write a report.", Call("delegate", {"task": task}))
    stranger.system = "Do research."
    row = step_of(guarded, stranger.ask(task).step)
    assert row["session_id"] != parent.session and row["parent_step_id"] is None
    assert parent.copy(system="Do research.", history=[]).ask(task).session == parent.session


@every_wall
def test_the_same_request_from_beyond_a_wall_is_no_retry(guarded, topic, wall):
    failed, other = walled_pair(guarded, wall, topic)
    failed.ask(f"Is {topic} open?", Say("Overloaded.", status=529))
    assert other.ask(f"Is {topic} open?").session != failed.session
    assert failed.send().session == failed.answers[0].session
