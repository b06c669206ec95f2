"""Plays recorded runs through a new Steptape, and finds the sessions that their steps were put in."""

import asyncio
import contextlib
import random
import secrets
import sys
from collections.abc import AsyncIterator, Collection, Sequence

import aiohttp
from aiohttp import web
from msgspec.json import encode

from benchmarks.agent import MODEL
from benchmarks.client import DUMMY_KEY, TIMEOUT_S, BenchmarkError
from benchmarks.loopback import serving
from benchmarks.rewrites import NUMBERED_IDS, Messages, number_calls, rewrite
from benchmarks.servers import Server

AT_ONCE = 32
RUNS_PER_USER = 3
# Tells the provider which reply is due. Steptape forwards it, and neither reads nor stores it.
_PLACE = "x-benchmark-place"
_PAGE_ROWS = 10_000


class _Steptape(Server):
    name = "Steptape"
    path = "/openai/v1/chat/completions"

    def __init__(self, upstream: str) -> None:
        super().__init__(None)
        self.upstream = upstream

    def command(self) -> list[str]:
        (self.folder / "steptape.toml").write_text(f'[upstreams.openai]\nurl = "{self.upstream}"\n')
        serve = [sys.executable, "-m", "steptape.cli", "serve", "--config=steptape.toml"]
        return [*serve, f"--port={self.port}", f"--data={self.folder / 'data'}"]

    async def session_of_each_step(self) -> dict[str, str]:
        health = await self.call("GET", "/healthz")
        if health["dropped"] or health["faults"]:
            raise BenchmarkError(f"Steptape reports trouble: {health}")
        sessions: dict[str, str] = {}
        while True:
            sql = f"SELECT id, session_id FROM steps ORDER BY id LIMIT {_PAGE_ROWS} OFFSET {len(sessions)}"
            if not (rows := (await self.call("POST", "/api/sql", {"sql": sql}))["rows"]):
                return sessions
            sessions.update(rows)


@contextlib.asynccontextmanager
async def _provider(runs: Sequence[Messages]) -> AsyncIterator[str]:
    """Gives its URL."""

    async def answer(request: web.BaseRequest) -> web.Response:
        read = len(await request.read()) // 4
        if place := request.headers.get(_PLACE):
            run, at = map(int, place.split("/"))
            message = runs[run][at]
        else:
            message = {"role": "assistant", "content": "Ready."}
        written = len(encode(message)) // 4
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        reply = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
        return web.Response(body=encode(reply), content_type="application/json")

    async with serving(answer) as url:
        yield url


async def play(
    runs: Sequence[Messages], rewrites: Collection[str], *, named: bool, seed: int = 0
) -> list[set[str]]:
    """The sessions of each run's steps. Neighbours in `runs` overlap in time, and share a user if `named`."""
    if NUMBERED_IDS in rewrites:
        runs = [number_calls(messages) for messages in runs]
    waiting = iter(enumerate(runs))
    steps: list[list[str]] = [[] for _ in runs]

    async def work(http: aiohttp.ClientSession) -> None:
        for number, messages in waiting:
            chance = random.Random(f"{seed}/{number}")
            user = {"user": f"user-{number // RUNS_PER_USER}"} if named else {}
            for at in (at for at, message in enumerate(messages) if message["role"] == "assistant"):
                body = encode({"model": MODEL, "messages": rewrite(messages[:at], rewrites, chance), **user})
                async with http.post(_Steptape.path, data=body, headers={_PLACE: f"{number}/{at}"}) as reply:
                    content = await reply.read()
                if reply.status != 200:
                    raise BenchmarkError(f"HTTP {reply.status}: {content[:500]!r}")
                steps[number].append(reply.headers["x-steptape-step"])

    headers = {"authorization": f"Bearer {DUMMY_KEY}", "content-type": "application/json"}
    timeout = aiohttp.ClientTimeout(TIMEOUT_S)
    async with (
        _provider(runs) as upstream,
        _Steptape(upstream) as steptape,
        aiohttp.ClientSession(steptape.url, headers=headers, timeout=timeout) as http,
    ):
        try:
            await asyncio.gather(*(work(http) for _ in range(AT_ONCE)))
        except aiohttp.ClientError as error:
            raise BenchmarkError(f"A request failed: {error!r}") from error
        sessions = await steptape.session_of_each_step()
    if lost := sum(step not in sessions for run in steps for step in run):
        raise BenchmarkError(f"{lost} steps were not stored.")
    return [{sessions[step] for step in run} for run in steps]
