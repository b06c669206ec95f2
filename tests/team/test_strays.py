"""Runs that go on in another session, since neither Valkey nor PostgreSQL can say which is theirs."""

from contextlib import contextmanager

import tomlkit

from tests.grouping.apps import APP_TOKENS, CAP, TOKENS, App
from tests.support import Say, wait_for
from tests.team.traffic import is_healthy, without

CAPPED = tomlkit.dumps({"max_steps": CAP} | TOKENS)


@contextmanager
def forgotten(proxy, postgres, valkey):
    proxy.sql("SELECT 1")  # It waits until the records are stored.
    valkey.flush()
    with without(postgres):
        yield
    wait_for(lambda: is_healthy(proxy))


def talk(app, steps):
    """Gives each step's status and session. No two apps' replies are alike."""
    for _ in range(steps):
        app.ask(f"{app.system} Go on.", f"{app.system} That is part {'i' * len(app.answers)}.")
    return [(answer.status, answer.session) for answer in app.answers[-steps:]]


def test_a_tokens_pin_keeps_its_steps_and_its_stop(start_proxy, team, postgres, valkey):
    proxy = start_proxy(CAPPED + team)
    names = ("known", "new", "halted", "failed")
    known, new, halted, failed = [App(proxy, token=APP_TOKENS[0], pin=name, system=name) for name in names]
    talk(halted, 1)
    talk(failed, 1)
    assert talk(known, 2) == [(200, "known")] * 2
    with forgotten(proxy, postgres, valkey):
        assert talk(known, 2) == [(200, "known~north")] * 2
        assert talk(new, 1) == [(200, "new~north")]
        assert talk(halted, 1) == [(200, "halted~north")]
        assert failed.ask("Go on.", Say("Overloaded.", status=529)).session == "failed~north"
    assert failed.send().session == "failed"
    assert talk(known, 3) == [(200, "known"), (402, "known"), (402, "known")]
    assert talk(new, 1) == [(200, "new~north")]
    for stray in ("new~north", "halted~north"):
        proxy.api.stop_session(stray)
    for forget in (lambda: None, proxy.restart):
        valkey.flush()
        forget()
        assert talk(new.copy(history=[]), 1) == [(402, "new~north")]
        assert talk(halted.copy(history=[]), 1) == [(402, "halted~north")]
        assert talk(known.copy(history=[]), 1) == [(402, "known")]


def test_a_stray_rejoins_with_its_spend_unless_it_is_stopped(start_proxy, team, postgres, valkey):
    proxy = start_proxy(CAPPED + team)
    apps = [App(proxy, token=APP_TOKENS[0], system=name) for name in ("Ada", "Bo", "Cy")]
    rejoining, stopped, halted = apps
    real = [talk(app, 2)[0][1] for app in apps]
    with forgotten(proxy, postgres, valkey):
        strays = [talk(app, 2) for app in apps]
    assert [{status for status, _ in steps} for steps in strays] == [{200}] * 3
    strays = [steps[0][1] for steps in strays]
    assert len({*real, *strays}) == 6
    proxy.api.stop_session(strays[1])
    proxy.api.stop_session(real[2])
    assert talk(stopped, 2) == [(402, strays[1])] * 2
    assert talk(rejoining, 2) == [(200, real[0]), (402, real[0])]
    assert talk(halted, 3) == [(402, real[2])] * 3
    assert proxy.api.budgets(real[0])[0]["spent"]["steps"] == CAP
    assert [step["status"] for step in proxy.api.steps(strays[0])] == ["ok"] * 2


def test_the_retry_of_a_strays_first_call_returns_unless_it_is_stopped(start_proxy, team, postgres, valkey):
    proxy = start_proxy(CAPPED + team)
    apps = [App(proxy, token=APP_TOKENS[0], system=name) for name in ("Ada", "Bo")]
    real = [talk(app, 1)[0][1] for app in apps]
    with forgotten(proxy, postgres, valkey):
        strays = [app.ask("More.", Say("Overloaded.", status=529)).session for app in apps]
    assert len({*real, *strays}) == 4
    proxy.wait_for_rows(f"SELECT id FROM steps WHERE session_id = '{strays[1]}'")
    proxy.api.stop_session(strays[1])
    retries = [app.send("Retried.") for app in apps]
    assert [(each.status, each.session) for each in retries] == [(200, real[0]), (402, strays[1])]


def test_fail_closed_refuses_a_run_that_may_have_an_operators_limit(start_proxy, team, postgres, valkey):
    proxy = start_proxy("fail_closed = true\n" + team)
    apps = [App(proxy, system="Ada"), App(proxy, system="Bo", pin="pinned")]
    for app in apps:
        talk(app, 1)
        proxy.api.set_limits(app.session, {"max_steps": 2})
    with forgotten(proxy, postgres, valkey):
        for refused in [app.ask("More.") for app in apps]:
            assert (refused.status, "fail_closed" in str(refused.error)) == (503, True)
        assert App(proxy).ask("A new run.").status == 200
    for app in apps:
        real = app.answers[0].session
        assert (app.send("Retried.").status, app.answers[-1].session) == (200, real)
        assert talk(app, 1) == [(402, real)]
