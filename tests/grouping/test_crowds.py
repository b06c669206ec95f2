"""Seeded crowds who say the same, are told the same, and get the same call ids."""

import json
import random
from collections import defaultdict

import pytest

from steptape.client import tool
from tests.grouping.apps import APP_TOKENS, TOKENS, App
from tests.grouping.habits import REWRITES
from tests.support import APIS, Call, Say

PEOPLE, STEPS = 30, 4


@pytest.fixture(scope="module")
def square(start_shared):
    return start_shared(TOKENS)


def a_crowd(proxy, chance, topic):
    """Some are named, some are pinned and some are neither. A name may have several runs, in both apps."""
    api, rewrites = chance.choice(APIS), chance.sample(list(REWRITES.values()), 2)
    return [
        App(
            proxy,
            api,
            system=f"Help the customers of {topic}.",
            token=chance.choice(APP_TOKENS),
            user=f"{topic}-user-{chance.randrange(PEOPLE // 2)}" if chance.random() < 0.7 else None,
            pin=f"{topic}-pin-{number}" if chance.random() < 0.25 else None,
            rewrites=chance.choice([[], *rewrites]),
            stream=chance.random() < 0.2,
        )
        for number in range(PEOPLE)
    ]


def take_a_step(app, number, chance, topic, cached_id):
    call_id = chance.choice(["functions.lookup:0", "call_0", cached_id])
    replies = [
        f"Hello, this is {topic}. How can I help you today?",
        Call("lookup", {"query": f"the latest order placed with {topic}"}, call_id),
    ]
    reply = Say("Overloaded.", status=529) if chance.random() < 0.05 else chance.choice(replies)
    app.key = chance.choice(["old-key", "new-key"])
    if app.answers and app.answers[-1].error:
        app.send(reply)
    elif app.answers and app.answers[-1].calls:
        app.give(f"[person {number}]", reply)
    else:
        app.ask(chance.choice(["hi", "Where is my order?"]), reply)


def run_the_tool(app, number, monkeypatch):
    """As a function under `@tool`, outside any `session()` block."""
    monkeypatch.setenv("STEPTAPE_URL", app.proxy.url)
    monkeypatch.setenv("STEPTAPE_TOKEN", app.token)
    count = "SELECT id FROM steps WHERE kind = 'tool'"
    before, given = len(app.proxy.sql(count)), app.answers[-1].calls[0].arguments
    arguments = json.loads(given) if isinstance(given, str) else given
    tool(name="lookup")(lambda **arguments: f"[person {number}]")(**arguments)
    app.proxy.wait_for_rows(count, before + 1)


def walls_among(apps):
    differing = {wall: {getattr(app, wall) for app in apps} - {None} for wall in ("token", "pin", "user")}
    return {wall: values for wall, values in differing.items() if len(values) > 1}


@pytest.mark.parametrize("seed", range(8))
def test_no_wall_is_crossed(square, topic, seed, monkeypatch):
    chance = random.Random(seed)
    crowd = a_crowd(square, chance, topic)
    # A random-looking id is proof until a second session is seen to get it.
    cached_id = f"call_{chance.getrandbits(96):024x}"
    early = [App(square, token=token, user=f"{topic}-{letter}") for token in APP_TOKENS for letter in "ab"]
    for app in early:
        app.ask("Warm the cache.", Call("lookup", {}, cached_id))
    for number in chance.sample([*range(PEOPLE)] * STEPS, PEOPLE * STEPS):
        app = crowd[number]
        take_a_step(app, number, chance, topic, cached_id)
        if app.answers[-1].calls and chance.random() < 0.15:
            run_the_tool(app, number, monkeypatch)
        if chance.random() < 0.03:
            square.api.stop_session(app.answers[-1].session)

    senders = {answer.step: app for app in crowd + early for answer in app.answers}
    listed = ", ".join(f"'{step}'" for step in senders)
    steps = square.sql(f"SELECT * FROM steps WHERE id IN ({listed})")
    assert len(steps) == PEOPLE * STEPS + len(early)
    linked = {row[name] for row in steps for name in ("previous_step_id", "parent_step_id")}
    assert linked <= {None, *senders}, "a step is linked to one of another crowd"
    members = defaultdict(list)
    for row in steps:
        related = [
            senders[step] for step in (row["id"], row["previous_step_id"], row["parent_step_id"]) if step
        ]
        members[row["session_id"]] += related
    for call in square.sql(f"SELECT * FROM tool_calls WHERE step_id IN ({listed})"):
        members[call["session_id"]] += [
            app for number, app in enumerate(crowd) if f"[person {number}]" in (call["tool_result"] or "")
        ]
    assert {session: walls for session, apps in members.items() if (walls := walls_among(apps))} == {}
    # Keeping every step apart would cross no wall either.
    assert len(members) < 1.5 * PEOPLE
