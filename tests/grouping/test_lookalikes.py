"""Requests that only look like the next step of a run, and next steps that hardly look like one."""

import json
import random

import pytest

from tests.grouping.apps import CAP, App, Model, User, declared, session_of
from tests.grouping.habits import chat_step, last_pair, passages, summary, system_passages, window
from tests.support import APIS, Call, Say

every_api = pytest.mark.parametrize("api", APIS)
LABELS = ("billing", "delivery", "refund", "account", "praise", "damage", "stock", "other")


@pytest.mark.parametrize(
    "spell", [str, lambda label: json.dumps({"category": label, "urgent": False})], ids=["word", "json"]
)
def test_classifications_with_examples_from_a_pool_are_a_session_each(capped, topic, spell):
    chance = random.Random(0)
    pool = [(f"Example {number} from {topic}.", spell(LABELS[number % 8])) for number in range(24)]
    answers = []
    for number in range(60):
        examples = [each for text, label in chance.sample(pool, 4) for each in (User(text), Model(label))]
        app = App(capped, system=f"Sort the mail of {topic}.", history=examples)
        answers.append(app.ask(f"Letter {number}.", spell(chance.choice(LABELS))))
    assert [answer.status for answer in answers] == [200] * 60
    assert len({answer.session for answer in answers}) == 60


@pytest.mark.parametrize("rewrite", [summary, window, last_pair, passages])
def test_a_chat_that_opens_with_the_apps_own_greeting_is_stopped_at_the_cap(capped, topic, rewrite):
    app = App(capped, history=[Model(f"Welcome to {topic}."), User("Hi"), Model("Hi!")])
    for step in range(CAP + 1):
        chat_step(app, topic, step)
        app.rewrites = [rewrite]
    assert app.statuses == [200] * CAP + [402]


def test_a_stopped_sessions_stock_phrase_does_not_lock_strangers_out(proxy, topic):
    greeting, stopped = f"Hello, this is {topic}! How can I help you today?", App(proxy)
    stopped.ask("hi", greeting)
    stopped.ask("Delete everything.", "No.")
    proxy.api.stop_session(stopped.session)
    strangers = [App(proxy, history=[Model(greeting)]) for _ in range(4)]
    assert [app.ask(f"Where is order {at}?").status for at, app in enumerate(strangers)] == [200] * 4


@every_api
@pytest.mark.parametrize("aside", ["too long", "suggestions"])
def test_a_run_goes_on_from_a_reply_that_another_of_its_requests_has_continued(capped, topic, api, aside):
    app = App(capped, api, user=topic)
    for step in range(2):
        chat_step(app, topic, step)
    if aside == "too long":
        app.copy().ask("A very long question.", Say("The prompt is too long.", status=400))
    else:
        app.copy().ask("Suggest what to ask next.", "Try the atlases.")
    app.rewrites = [summary]
    chat_step(app, topic, 2)
    assert len(app.sessions) == 1


def test_each_of_a_crowd_with_one_greeting_is_found_by_what_they_typed(proxy, topic):
    apps = [App(proxy, rewrites=[passages]) for _ in range(260)]
    for number, app in enumerate(apps):
        app.ask(f"I am customer {number}.", f"Thank you for writing to {topic}. How can I help?")
    assert [app.ask("Where is my order?").session for app in apps[:5]] == [
        app.answers[0].session for app in apps[:5]
    ]


@pytest.mark.parametrize("template", ["Notes:\n{notes}\n\nQuestion: {typed}\nAnswer:", "{typed}\n\n{notes}"])
def test_what_was_typed_is_found_among_untagged_passages(proxy, topic, template):
    notes = "\n".join(f"Note {number} of the handbook." for number in range(30))
    apps = {f"My {thing} came broken.": App(proxy) for thing in ("lamp", "rug", "kettle")}
    for typed, app in apps.items():
        app.ask(template.format(notes=notes, typed=typed), f"Shall {topic} send another?")
        app.history[0] = User(typed)
    for app in apps.values():
        app.ask("Yes")
    assert len({app.session for app in apps.values()}) == 3


def test_runs_that_hold_the_same_messages_are_told_apart_by_their_order(proxy, topic):
    orders = [("Lamp.", "Rug."), ("Rug.", "Lamp.")]
    apps = [App(proxy, user=topic) for _ in orders]
    for app, order in zip(apps, orders, strict=True):
        app.ask(f"I am {order[0]}", "Go on.")
        for thing in order:
            app.ask(thing, f"{topic} has noted: {thing}")
        app.ask("That is all.", f"Is there anything else that {topic} can do?")
    for app in apps:
        app.history = app.history[2:]
        app.ask("No.")
    assert apps[0].session != apps[1].session


def test_a_tools_name_does_not_make_a_numbered_id_look_random(proxy, topic):
    first = App(proxy, user=f"{topic}-a")
    first.ask("My file?", Call("getS3UrlV2", {"bucket": topic}, "functions.getS3UrlV2:0"))
    assert first.copy(user=f"{topic}-b").give("A link.").session != first.session


def test_a_stranger_who_asks_what_a_stopped_run_searched_for_is_no_sub_agent(proxy, topic):
    query = f"When does the library of {topic} open?"
    stopped, stranger = (App(proxy, tools=[declared("search")], rewrites=[system_passages]) for _ in "ab")
    stopped.ask("Library hours, please.", Call("search", {"query": query}))
    proxy.api.stop_session(stopped.session)
    assert stranger.ask(query).status == 200
    assert session_of(proxy, stranger.session)["steps"] == 1
