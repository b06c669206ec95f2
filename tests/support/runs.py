"""The real runs of an airline's agent, and a way to play them through a proxy."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from gzip import decompress

import pytest

from steptape.cli.scripted import Raw
from steptape.tracer.records import new_id
from tests.support.corpus import SHARED

RUNS_FILE = SHARED / "runs" / "airline.jsonl.gz"
needs_runs = pytest.mark.skipif(not RUNS_FILE.exists(), reason="the runs are not beside the repository")


@cache
def airline():
    return [json.loads(line) for line in decompress(RUNS_FILE.read_bytes()).splitlines()]


def replies(run):
    return [at for at, message in enumerate(run["messages"]) if message["role"] == "assistant"]


def script(usage):
    """`usage` takes the request, and gives the reply's."""

    def answer(asked):
        message = airline()[int(asked.headers["x-run"])]["messages"][len(asked.json["messages"])]
        choices = [{"index": 0, "message": message}]
        return Raw(
            [
                json.dumps(
                    {"id": new_id(), "model": asked.model, "choices": choices, "usage": usage(asked)}
                ).encode()
            ]
        )

    return answer


def play(proxies, numbers, model="m", prompt=lambda number, text: text, agents=4):
    """The proxies take turns. Each run is scored with its reward. Gives each one's session, by its number."""

    def play_one(number):
        run = airline()[number]
        headers = {"x-run": str(number), "x-steptape-user": f"trial-{run['trial']}"}
        system, *rest = run["messages"]
        for at in replies(run):
            proxy = proxies[at // 2 % len(proxies)]
            messages = [system | {"content": prompt(number, system["content"])}, *rest[: at - 1]]
            reply = proxy.http.post(
                "/openai/v1/chat/completions", json={"model": model, "messages": messages}, headers=headers
            )
        session = reply.raise_for_status().headers["x-steptape-session"]
        proxy.api.call("POST", "/api/scores", {"session": session, "name": "reward", "value": run["reward"]})
        return session

    with ThreadPoolExecutor(agents) as pool:
        return dict(zip(numbers, pool.map(play_one, numbers), strict=True))
