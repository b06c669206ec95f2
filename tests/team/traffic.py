"""Agents, settings and outages for tests of a team."""

from contextlib import contextmanager

import pytest

from steptape.cli.scripted import Call, Say, in_order
from tests.support import weather

ASK = '[tools]\napproval_timeout_s = 30\n[[tools.rules]]\nmatch = "send_email"\naction = "ask"\n'
EMAIL = in_order(Say(calls=[Call("send_email", {"to": "a@example.com"})]), Say("Sent."))


def send_email(to: str) -> str:
    """Send one."""
    return "sent"


def cap(steps, action="block"):
    return f'[[budgets]]\nname = "shared"\nper = "all"\nmax_steps = {steps}\naction = "{action}"\n'


def hop(agent, urls):
    """Run the weather script with each of its three requests sent to the next URL."""
    agent.add_query(weather.QUERY)
    for url in urls:
        agent.url = url
        if calls := agent.send().calls:
            agent.use_tools(calls)
    return agent.answers


def is_healthy(*proxies):
    return all(proxy.http.get("/healthz").status_code == 200 for proxy in proxies)


def wait_for_steps(proxy, count):
    """The rows that all proxies together have stored, once there are this many."""
    return proxy.wait_for_rows("SELECT session_id, step_index, status FROM steps ORDER BY started_at", count)


@contextmanager
def without(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def locked_facts(proxy):
    """Each read of a session's state, or of an approval's use, hangs."""
    url = proxy.services.settings.team.database.get_secret_value()
    with pytest.importorskip("psycopg").connect(url) as connection:
        connection.execute("LOCK TABLE internal.facts")
        yield
