"""What [redact] keeps out of the data folder, logs, webhooks and tapes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.privacy.traces import bytes_in, everything_in
from tests.support import APIS, EVENT_STREAM, Agent, Call, Provider, Raw, Say, in_order, wait_for

SECRET, PATTERN = "987-65-4321", r"\b\d{3}-\d{2}-\d{4}\b"
WITNESS = "ordinary-words"
"""Goes wherever the secret does, to show that the search would find it."""
SAID = f"{WITNESS} {SECRET}"
KEY, TOKEN = "sk-a-providers-key-0123456789", "steptape-admin-token-0123"
RULES = [
    {"match": "erase", "action": "deny"},
    {"match": "send", "action": "ask"},
]


def look_up(number: str) -> str:
    """Find a person, such as ordinary-words 987-65-4321."""
    return f"Found {SAID}."


def send(who: str) -> str:
    return "sent"


@pytest.fixture
def hook():
    with Provider(lambda asked: Raw([b"{}"])) as hook:
        yield hook


@pytest.fixture
def start(start_proxy, hook):
    tools, alerts = {"rules": RULES, "approval_timeout_s": 30, "validate": True}, {"webhooks": [hook.url]}
    return lambda **redact: start_proxy(
        {"token": TOKEN, "redact": redact, "tools": tools, "alerts": alerts}, process=True
    )


def converse(proxy, provider):
    """The secret goes through a prompt, a reply, a call, a result, an error, a denial and an approval."""

    def agent(api="chat", **options):
        return Agent(f"{proxy.url}/k/{TOKEN}", api, tools=[look_up, send], system=SAID, key=KEY, **options)

    provider.script = in_order(Say(SAID, [Call("look_up", {"number": SAID})], reasoning=SAID), Say(SAID))
    answers = [agent(api, stream=stream).run(f"Who is {SAID}?") for api in APIS for stream in (False, True)]
    assert {answer.text for answer in answers} == {SAID}
    assert all(SECRET.encode() in asked.body for asked in provider.requests)
    provider.queue(
        Say(f"Bad input: {SAID}, key {KEY}", status=400), Say(calls=[Call("erase", {"who": SAID})])
    )
    answers += [agent().ask(f"Fail on {SAID}"), agent().ask(f"Erase {SAID}")]
    provider.queue(Say(calls=[Call("send", {"who": SAID})]))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(agent().ask, f"Send {SAID}")
        proxy.api.decide(wait_for(proxy.api.approvals)[0]["id"], "deny", f"not to {SAID}")
        answers.append(held.result(30))
    assert [answer.status for answer in answers[-3:]] == [400] * 3
    return answers


def left_behind(proxy, hook):
    """It is killed with a step still in its journal, and then started again to store that."""
    wait_for(lambda: len(hook.requests) >= 2)
    Agent(f"{proxy.url}/k/{TOKEN}").ask(SAID)
    proxy.kill()
    journal = bytes_in(proxy.data)
    proxy.restart()
    proxy.stop()
    webhooks = b"".join(asked.body for asked in hook.requests)
    return journal + everything_in(proxy.data) + proxy.log_file.read_bytes() + webhooks


def test_a_step_too_long_for_the_event_loop_is_masked_and_replayed(start_proxy):
    proxy = start_proxy({"redact": {"patterns": [PATTERN]}})
    table = json.dumps([{"row": row, "note": f"{SAID} {KEY}"} for row in range(1000)])
    answer = Agent(proxy.url, key=KEY).ask(table)
    tape = proxy.api.export_tape(answer.session, mask=False)
    assert [text for text in (WITNESS, SECRET, KEY) if text.encode() in tape] == [WITNESS]
    replay = proxy.api.create_replay(answer.session)
    assert Agent(f"{proxy.url}/s/{replay.id}", key=KEY).ask(table).text == answer.text


def test_a_pattern_a_key_and_a_token_are_nowhere(start, provider, hook):
    proxy = start(patterns=[PATTERN])
    answers = converse(proxy, provider)
    labels = {f"x-steptape-{label}": SAID for label in ("user", "agent", "tags")}
    answers.append(Agent(f"{proxy.url}/k/{TOKEN}", headers=labels | {"x-note": SAID}).ask("Labelled."))
    proxy.api.create_replay(answers[0].session, system=SAID)
    proxy.http.get(f"/k/{TOKEN}/openai/v1/files/{SECRET}?about={SECRET}&key={KEY}")
    tapes = b"".join(proxy.api.export_tape(answer.session, mask=False) for answer in answers)
    for place in (tapes, left_behind(proxy, hook)):
        found = [text for text in (WITNESS, SECRET, KEY, TOKEN) if text.encode() in place]
        assert found == [WITNESS]


def test_without_content_only_figures_are_kept(start, provider, hook):
    proxy = start(keep_content=False)
    session = converse(proxy, provider)[0].session
    [figures] = proxy.sql(
        f"SELECT steps, tool_calls, cost_usd > 0 AS priced FROM sessions WHERE id = '{session}'"
    )
    assert figures == {"steps": 2, "tool_calls": 1, "priced": True}
    replay = proxy.http.post(f"/k/{TOKEN}/api/replays", json={"session": session})
    assert "keep_content = false" in replay.json()["error"]["message"]
    kept = proxy.api.export_tape(session) + left_behind(proxy, hook)
    assert [text for text in ("look_up", WITNESS, SECRET) if text.encode() in kept] == ["look_up"]


def test_users_whose_ids_are_masked_keep_their_own_budgets(start_proxy):
    cap = {"name": "each", "per": "user", "max_steps": 2}
    proxy = start_proxy({"redact": {"patterns": [r"\S+@\S+", "[0-9a-f]{8}"]}, "budgets": [cap]})
    first, second = (proxy.agent(extra={"user": f"{name}@example.com"}) for name in ("first", "second"))
    assert [agent.ask("Hello?").status for agent in (first, first, second)] == [200] * 3
    proxy.restart()
    second.extra = {}  # The stored link must carry its user on.
    assert [agent.ask("And now?").status for agent in (first, second, second)] == [402, 200, 402]
    users = proxy.sql("SELECT user_id, count(*) AS steps FROM steps GROUP BY 1")
    assert [(user["user_id"][:11], user["steps"]) for user in users] == [("[REDACTED]-", 3)] * 2
    proxy.stop()
    assert b"example.com" not in everything_in(proxy.data)


def test_a_redacted_session_replays_masked(start_proxy, provider):
    proxy = start_proxy({"redact": {"patterns": [PATTERN]}})
    provider.script = in_order(Say(SAID, [Call("look_up", {"number": SAID})]), Say(SAID))
    for api, stream in [(api, stream) for api in APIS for stream in (False, True)]:
        session = proxy.agent(api, stream=stream, tools=[look_up]).run(f"Who is {SAID}?").session
        replay = proxy.api.create_replay(session).id
        answer = Agent(f"{proxy.url}/r/{replay}", api, stream=stream, tools=[look_up]).run(f"Who is {SAID}?")
        assert (answer.error, answer.text) == (None, f"{WITNESS} [REDACTED]")
    assert len(provider.requests) == 16


def test_a_secret_split_across_events_cannot_be_put_together_again(start_proxy, provider):
    proxy = start_proxy({"redact": {"patterns": [PATTERN]}})
    pieces = [f"{WITNESS} ", "987-6", "5-", "4321", "."]
    events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks = [b"data: %b\n\n" % json.dumps(event).encode() for event in events]
    provider.queue(Raw([*chunks, b"data: [DONE]\n\n"], headers=EVENT_STREAM))
    answer = proxy.agent(stream=True).ask("Who?")
    assert answer.text == f"{SAID}."
    replay = proxy.api.create_replay(answer.session).id
    assert Agent(f"{proxy.url}/r/{replay}", stream=True).ask("Who?").text == f"{WITNESS} [REDACTED]."
    proxy.stop()
    kept = everything_in(proxy.data)
    assert [piece for piece in (WITNESS, "987-6", '"5-"', '"4321"') if piece.encode() in kept] == [WITNESS]


def transfer_to_billing() -> str:
    return "Done."


def transfer_to_agent(agent_name: str) -> str:
    return "Done."


def load_skill(name: str) -> str:
    return "Loaded."


def test_without_content_no_name_is_taken_from_the_conversation(start_proxy, provider):
    proxy = start_proxy({"redact": {"keep_content": False}})
    first = "You are Jane Roe's assistant.\n---\nname: roe-divorce\ndescription: Her case.\n---\n"
    task = "Find out what the other side has filed this month."
    for api in APIS:
        agent = proxy.agent(api, system=first, tools=[transfer_to_billing, transfer_to_agent, load_skill])
        provider.queue(
            Say(calls=[Call("load_skill", {"name": "roe-taxes"})]),
            Say(calls=[Call("transfer_to_billing")]),
            Say(calls=[Call("transfer_to_agent", {"agent_name": "Roe's lawyer"})]),
            Say(calls=[Call("delegate", {"agent": "Roe's detective", "task": f"{task} {api}"})]),
            Say("Nothing."),
            Say(calls=[Call("transfer_to_agent", {"agent_name": "jane roe's assistant"})]),
        )
        answer = agent.ask(f"Help me with {api}.")
        for system in (first, "Take payments.", "Give advice.", "Give advice.", "Assist her, as before."):
            if answer.calls[0].name == "delegate":
                proxy.agent(api, system="Investigate.").ask(f"{task} {api}")
            agent.system = system
            agent.use_tools(answer.calls)
            answer = agent.send()
        steps = proxy.sql(
            f"SELECT agent FROM steps WHERE session_id = '{answer.session}' ORDER BY step_index"
        )
        names = [step["agent"] for step in steps]
        assert [names.index(name) for name in names] == [0, 0, 2, 3, 4, 3, 0]
        assert [name for name in names if not name.startswith("agent-")] == ["billing"]
    labelled = proxy.agent(system=first, headers={"x-steptape-agent": "helper"}).ask("Hello?")
    assert proxy.api.steps(labelled.session)[0]["agent"] == "helper"
    assert len(proxy.sql("SELECT DISTINCT skill FROM steps WHERE skill LIKE 'skill-%'")) == 2
    proxy.stop()
    assert re.findall(rb"(?i)jane roe|roe's|roe-[dt]", everything_in(proxy.data)) == []
