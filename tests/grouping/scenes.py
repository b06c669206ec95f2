"""Situations that several test files set up."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from tests.grouping.apps import CAP, App, session_of, step_of
from tests.support import Call, Raw, Say, Tokens, wait_for

EMBEDDING = {
    "object": "list",
    "model": "text-embedding-3-small",
    "data": [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}],
    "usage": {"prompt_tokens": 1000, "total_tokens": 1000},
}


def embed(app, text, prefix=""):
    """Gives the step's id."""
    app.proxy.provider.script = lambda asked: Raw([json.dumps(EMBEDDING).encode()])
    reply = app.proxy.http.post(
        f"{prefix}/openai/v1/embeddings",
        json={"model": EMBEDDING["model"], "input": text} | app.extra,
        headers=app.copy(tags=None).headers | {"authorization": f"Bearer {app.key}"},
    )
    assert reply.json() == EMBEDDING
    return reply.headers["x-steptape-step"]


def home_of(proxy, step_id):
    """The listed session that holds the step, or None."""
    row = session_of(proxy, step_of(proxy, step_id)["session_id"])
    return row and row["id"]


@contextmanager
def under_way(app, text, reply, send=App.ask):
    """The provider has the request, and holds back its reply's last bytes until the block ends."""
    reached, gate = threading.Event(), threading.Event()

    def script(asked):
        whole = app.proxy.provider.render(asked, reply)
        half = len(whole.chunks) // 2
        reached.set()
        return replace(whole, chunks=[*whole.chunks[:half], gate, *whole.chunks[half:]])

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(send, app, text, script)
        try:
            assert reached.wait(30)
            yield
        finally:
            gate.set()
        assert asking.result().status == reply.status


def wait_until_running(proxy, query):
    running = f"SELECT id FROM sessions WHERE query = '{query}' AND status = 'running'"
    [row] = wait_for(lambda: proxy.sql(running), timeout=10)
    return row["id"]


def fan_out(parent, topic, width):
    tasks = [f"Check the figures in chapter {number} of the book on {topic}." for number in range(width)]
    parent.ask(
        f"Review the book on {topic}.", Say(calls=[Call("delegate", {"task": task}) for task in tasks])
    )
    return tasks


def wrongly_joined(proxy, topic, parent_labels=None, child_labels=None):
    """One step of a run, and two of another that happened to quote it."""
    parent, child = App(proxy, **parent_labels or {}), App(proxy, system="Translate.", **child_labels or {})
    motto = f"Fortune favours {topic}, and those who read the small print."
    parent.ask(f"Write a motto for {topic}.", Say(motto, usage=Tokens(100, 10)))
    child.ask(f"Into French: {motto}", Say(f"La fortune sourit à {topic}.", usage=Tokens(200, 20)))
    child.ask("And German?", Say(f"Das Glück hilft {topic}.", usage=Tokens(300, 30)))
    assert child.session == parent.session
    return parent, child


def detach(child):
    return child.proxy.api.detach(child.answers[0].step)


def steps_until_refused(app, topic):
    for taken in range(CAP + 1):
        if app.ask(f"Once more, {taken}.", f"Take {taken} for {topic}: {app.system}").status == 402:
            return taken
    return None
