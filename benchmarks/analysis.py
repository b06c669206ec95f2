"""What the work beside the request path costs: the analysis of stored steps, and an experiment."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from statistics import mean, median, stdev

from benchmarks.agent import Shape
from benchmarks.client import BenchmarkError
from benchmarks.comparison import AGENTS, agents
from benchmarks.report import Figure
from benchmarks.servers import Analysed, Provider, Steptape

EXPERIMENT_SESSIONS = 200
_WITHOUT_ANALYSIS = """
from steptape.proxy.analysis.service import Analysis
from steptape.tracer.store import backlog
Analysis._tick = backlog.add = lambda *_: None
from steptape.cli.main import main
main()
"""
LOADS = (
    ("the load of `cpu`", Shape(), None, 0.1, 16),
    ("every step hits the cache", Shape(), 1, None, 6),
    ("every step has another clock, and misses", Shape(has_clock=True), 0, None, 4),
)
"""The last is the rounds. A small figure needs many, since a shared machine's speed drifts by more."""


class NotAnalysing(Analysed):
    def command(self) -> list[str]:
        python, _, _, *arguments = super().command()
        return [python, "-c", _WITHOUT_ANALYSIS, *arguments]


async def analysis(provider: Provider) -> AsyncIterator[Figure]:
    """The CPU that problems, prompt versions and cache losses add, against a proxy without them."""
    async with Analysed(provider) as whole, NotAnalysing(provider) as bare:
        for name, shape, cached, most, count in LOADS:
            if cached is not None:
                await provider.call("PUT", "/cached", cached)
            rounds = [await _round(whole, bare, shape) for _ in range(count + 1)][1:]
            own, other = map(mean, zip(*rounds, strict=True))
            added, error = own / other - 1, stdev(a - b for a, b in rounds) / other / count**0.5
            measured = f"{added:.1%} ± {error:.1%} ({own:.2f} ms a request)"
            yield Figure(
                f"CPU added, {name}", measured, f"at most {most:.0%}" if most else "", most and added <= most
            )


async def _round(whole: Steptape, bare: Steptape, shape: Shape) -> list[float]:
    """Both at once, so that a slow spell of the machine falls on both."""
    return await asyncio.gather(*[it.cpu_ms(agents(4 * AGENTS, shape), AGENTS) for it in (whole, bare)])


async def experiment(provider: Provider) -> AsyncIterator[Figure]:
    """`steptape experiment` from its start to its exit, with a provider that answers at once."""
    each_ms = median([await _time_experiment(provider) for _ in range(5)])
    name = f"An experiment over {EXPERIMENT_SESSIONS} sessions, for each"
    yield Figure(name, f"{each_ms:.1f} ms", "under 20 ms", each_ms < 20)


async def _time_experiment(provider: Provider) -> float:
    async with Steptape(provider) as proxy:
        await proxy.run(agents(EXPERIMENT_SESSIONS), AGENTS)
        (check := proxy.folder / "check.py").write_text("def passes(run):\n    return bool(run.text)\n")
        flags = [
            "--sessions",
            "SELECT id FROM sessions WHERE steps > 1",
            "--at",
            "last",
            "--system",
            "Be brief.",
        ]
        flags += ["--check", f"{check}:passes", "--max-cost", "100", "--json", "--url", proxy.url]
        started, pipe = time.perf_counter(), asyncio.subprocess.PIPE
        command = await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "steptape.cli",
            "experiment",
            *flags,
            env=proxy.environment(),
            stdout=pipe,
            stderr=pipe,
        )
        result, errors = await command.communicate()
        each_ms = (time.perf_counter() - started) * 1000 / EXPERIMENT_SESSIONS
        if command.returncode or json.loads(result)["still_passing"] != EXPERIMENT_SESSIONS:
            raise BenchmarkError(f"The experiment went wrong: {errors.decode()[-2000:]}")
        tried = await proxy.call(
            "POST", "/api/sql", {"sql": "SELECT id FROM sessions WHERE experiment IS NOT NULL"}
        )
        for (session,) in tried["rows"]:
            proxy.expect(session, 1)
    return each_ms
