"""Recorded sessions to experiment on, and the command."""

import json

from steptape.tracer.records import new_id
from tests.support import Agent, Say, Tokens

CHECKS = """
def polite(run):
    print("Checking", run.session)
    if "raise" in run.query:
        raise KeyError("no such field")
    return "please" in run.text

def length(run):
    return len(run.text)

def forgetful(run):
    pass
"""
USAGE = Tokens(8, 2)
"""A cent, at the price of shop-model."""


def script(asked):
    """A query says under which prompts it is answered politely."""
    return Say("Yes, please." if asked.system.split()[-1].strip(".") in asked.query else "No.", usage=USAGE)


def record(proxy, *queries, prompt="Be terse."):
    """Gives the SQL that selects them, and their ids."""
    tag, proxy.provider.script = new_id(), script
    sessions = [
        Agent(
            proxy.url,
            model="shop-model",
            system=f"You serve customer {number}. {prompt}",
            headers={"x-steptape-tags": tag, "x-steptape-user": tag},
            extra={"max_tokens": 2},
        )
        .ask(f"{query} ({tag} {number})")
        .session
        for number, query in enumerate(queries)
    ]
    proxy.provider.requests.clear()
    return (
        f"SELECT id FROM sessions WHERE user_id = '{tag}' ORDER BY started_at",
        sessions,
    )


def arguments(folder, sql, *more, check="polite", max_cost=50):
    (folder / "checks.py").write_text(CHECKS, encoding="utf-8")
    chosen = ["--sessions", sql] if sql else []
    flags = ["--at", "last", "--replace", "terse", "kind", "--check", f"{folder / 'checks.py'}:{check}"]
    return [*chosen, *flags, "--max-cost", str(max_cost), *more]


def experiment(proxy, folder, sql, *more, **options):
    """Gives the finished command, and its counts that are not 0."""
    done = proxy.cli("experiment", *arguments(folder, sql, "--json", *more, **options))
    assert done.stdout, done.stderr
    done.result = json.loads(done.stdout)
    return done, {
        name: count for name, count in done.result.items() if count and name not in ("id", "cost_usd")
    }
