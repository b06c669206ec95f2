"""Problems and prompt versions as traffic comes, and as it is deleted."""

import pytest

from steptape.tracer.records import AgentNameRecord
from steptape.tracer.store import backlog
from steptape.tracer.store.analysis import derived
from steptape.tracer.store.analysis.requests import Requests
from tests.support import Call, Say, in_order, wait_for
from tests.support.dashboard import HOSTILE, page_text

POLICY = "You work for a shop that sells shoes. Never promise a delivery date."


def fail(proxy, message, system=POLICY, **options):
    def book(seat: str) -> str:
        raise ValueError(message)

    proxy.provider.script = in_order(Say(calls=[Call("book", {"seat": "4A"})]), Say("Sorry."))
    return proxy.agent(tools=[book], system=system, **options).run(f"Book it: {message}").session


def problems(proxy):
    proxy.analyse()
    return proxy.sql("SELECT * FROM problems ORDER BY first_seen")


def alerts(proxy):
    return [
        it["message"]
        for it in proxy.sql("SELECT message FROM alerts WHERE kind = 'problem' ORDER BY created_at")
    ]


def test_a_problem_shows_by_itself_alerts_once_and_is_reopened(proxy):
    fail(proxy, "Flight HAT030 has no seats left")
    [problem] = proxy.wait_for_rows("SELECT id FROM problems")
    wait_for(lambda: alerts(proxy))
    proxy.restart()
    fail(proxy, "Flight HAT141 has no seats left")
    assert [(it["occurrences"], it["status"]) for it in problems(proxy)] == [(2, "open")]

    for status, after in (("resolved", "open"), ("ignored", "ignored")):
        assert proxy.cli("problems", problem["id"][:6], "--mark", status).returncode == 0
        assert problems(proxy)[0]["status"] == status
        fail(proxy, "Flight HAT007 has no seats left")
        assert problems(proxy)[0]["status"] == after
    title = "book: ValueError: Flight … has no seats left"
    assert alerts(proxy) == [f"New problem: {title}", f"A resolved problem is back: {title}"]


def test_each_kind_is_grouped_and_a_setting_turns_the_alerts_off(start_proxy, provider):
    rules = {"rules": [{"match": "drop", "action": "deny"}]}
    proxy = start_proxy({"alerts": {"problems": False}, "tools": rules, "max_steps": 6})

    def look() -> str:
        return "same"

    for number in range(2):
        provider.queue(Say(f"Overloaded, try again in {number + 3} s (req_{number}abcdefgh)", status=529))
        proxy.agent().ask(f"Hello {number}")
        provider.queue(Say(calls=[Call("drop", {"table": number})]))
        proxy.agent().ask(f"Drop {number}")
        provider.script = lambda asked: Say(calls=[Call("look")])
        proxy.agent(tools=[look]).run(f"Loop {number}")
    found = {it["kind"]: it["sessions"] for it in problems(proxy)}
    assert (found, alerts(proxy)) == (dict.fromkeys(["model_error", "denied", "loop", "budget"], 2), [])
    assert len(problems(proxy)) == 4


def test_deleting_a_session_leaves_none_of_its_text(proxy):
    secret = fail(proxy, "the vault is haunted", f"You are helping Zebedee. {POLICY} Mind the wombat.")
    first = fail(proxy, "no seats", f"You are helping Quincy. {POLICY}")
    fail(proxy, "no seats", f"You are helping Alice. {POLICY}")
    assert len(problems(proxy)) == 2
    for session in (secret, first):
        proxy.api.delete_session(session)
    tables = ("prompts", "occurrences", "alerts", "cache_misses")
    stored = str([proxy.services.store.select(f"SELECT * FROM internal.{table}").rows for table in tables])
    assert not [word for word in ("haunted", "Zebedee", "wombat", "Quincy") if word in stored]
    fail(proxy, "no seats", f"You are helping Bob. {POLICY}")
    assert [it["occurrences"] for it in problems(proxy)] == [2]
    assert proxy.sql("SELECT template, sessions FROM prompts") == [
        {"template": f"You are helping {{…}}. {POLICY}", "sessions": 2}
    ]


@pytest.mark.parametrize("redact", [{"keep_content": False}, {"patterns": ["haunted|wombat"]}], ids=str)
def test_what_is_not_recorded_is_in_no_title_or_template(start_proxy, redact):
    proxy = start_proxy({"redact": redact})
    fail(proxy, "the vault is haunted", f"{POLICY} Mind the wombat.")
    found = str([problems(proxy), proxy.sql("SELECT * FROM prompts"), alerts(proxy)])
    assert "book" in found and "haunted" not in found and "wombat" not in found


def test_each_agent_has_its_own_versions_and_a_fork_adds_none(proxy):
    sessions = [fail(proxy, HOSTILE, HOSTILE, headers={"x-steptape-agent": name}) for name in ("Ann", "Bob")]
    proxy.api.rerun(sessions[0], 1, system="An edit.")
    proxy.agent().ask("With no prompt.")
    [problem] = problems(proxy)
    versions = proxy.sql("SELECT id, agent, steps FROM prompts ORDER BY agent")
    assert [(it["agent"], it["steps"]) for it in versions] == [("Ann", 2), ("Bob", 2)]
    for address in ("prompts", f"prompts?id={versions[0]['id']}", f"problems?id={problem['id']}"):
        assert "onerror" in page_text(proxy, address) and "dangerously" not in page_text(proxy, address)


def test_steps_of_an_earlier_version_are_filled_in_after_the_upgrade(proxy):
    """That version had none of the analysis' tables, and its upgrade lists every stored step."""
    fail(proxy, "no seats")
    found = problems(proxy), proxy.sql("SELECT * FROM prompts")
    with proxy.services.store.caught_up().write() as transaction:
        for table in derived.TABLE_NAMES:
            transaction.execute(f"DELETE FROM internal.{table}")
        transaction.execute("UPDATE internal.store SET edits = edits + 1")
        backlog.add_stored(transaction)
    assert (proxy.wait_for_rows("SELECT * FROM problems"), proxy.sql("SELECT * FROM prompts")) == found


def test_an_agent_that_is_named_later_takes_its_steps_along(proxy):
    answer = proxy.agent(system=POLICY).ask("Hello.")
    proxy.analyse()
    [step] = proxy.api.steps(answer.session)
    proxy.services.store.append(
        AgentNameRecord(session_id=answer.session, agent_id=step["agent_id"], name="Triage")
    )
    proxy.analyse()
    assert proxy.sql("SELECT agent, steps FROM prompts") == [{"agent": "Triage", "steps": 1}]


def test_a_prompt_with_a_clock_is_read_once(proxy, monkeypatch):
    read, unpack = [], Requests.of

    def counting(self, transaction, seqs):
        read.extend(seqs := list(seqs))
        return unpack(self, transaction, seqs)

    monkeypatch.setattr(Requests, "of", counting)
    for minute in range(6):
        proxy.agent(system=f"It is 09:{minute:02}:00. You sell shoes.").ask(f"Question {minute}")
    proxy.analyse()
    assert proxy.sql("SELECT template, steps FROM prompts") == [
        {"template": "It is {…}. You sell shoes.", "steps": 6}
    ]
    assert len(read) == 1
