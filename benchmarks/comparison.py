"""Steptape side by side with no proxy, nginx and LiteLLM's proxy."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from statistics import mean, median

from benchmarks.agent import EVENTS, Agent, Shape
from benchmarks.report import Figure
from benchmarks.servers import LiteLLM, Nginx, Provider, Server, Steptape

AGENTS = 32
ROUNDS = 3
"""The proxies take turns, so that a slow spell of the machine falls on all of them."""
PLAIN, STREAMED = Shape(), Shape(stream=True)


def agents(count: int, shape: Shape = PLAIN) -> list[Agent]:
    return [Agent(shape) for _ in range(count)]


async def cpu(provider: Provider) -> AsyncIterator[Figure]:
    """CPU a request and resident memory, with 32 agents."""
    plain: defaultdict[str, list[float]] = defaultdict(list)
    streamed, reads = {}, {}
    async with _warm_proxies(provider) as proxies:
        with _peak_memory(proxies) as memory:
            for _ in range(ROUNDS):
                for proxy in proxies:
                    sessions = AGENTS if isinstance(proxy, LiteLLM) else 8 * AGENTS
                    plain[proxy.name].append(await proxy.cpu_ms(agents(sessions), AGENTS))
            for proxy in proxies:
                before = proxy.cpu_s()
                answers = await proxy.run(agents(AGENTS, STREAMED), AGENTS)
                streamed[proxy.name] = (proxy.cpu_s() - before) * 1000 / len(answers)
                reads[proxy.name] = mean(answer.reads for answer in answers)
    yield _times_less("CPU a request, plain", {name: mean(each) for name, each in plain.items()}, "ms", 12)
    yield _times_less("CPU a request, streamed", streamed, "ms", 12)
    yield Figure(f"Reads in which the app got {EVENTS} events", _listed(reads, "", digits=0))
    share = memory["Steptape"] / memory["LiteLLM"]
    measured = f"{share:.0%}: {_listed(memory, 'MB', digits=0)}"
    yield Figure("Peak resident memory", measured, "at most 60% of LiteLLM's", share <= 0.6)


async def latency(provider: Provider) -> AsyncIterator[Figure]:
    """What one agent waits longer for a reply, and for a stream's first event."""
    await provider.set_gap(0.001)
    async with _warm_proxies(provider) as proxies:
        for name, shape, sessions in (("plain", PLAIN, 5), ("to a stream's first event", STREAMED, 1)):
            waits: defaultdict[str, list[float]] = defaultdict(list)
            for _ in range(ROUNDS):
                for server in (provider, *proxies):
                    for answer in await server.run(agents(sessions, shape)):
                        end = answer.first_byte_at if shape.stream else answer.ended_at
                        waits[server.name].append((end - answer.sent_at) * 1000)
            direct = median(waits.pop(provider.name))
            added = {proxy: median(each) - direct for proxy, each in waits.items()}
            yield _times_less(f"Median latency added, {name}", added, "ms", 10)
            yield Figure(f"Median latency with no proxy, {name}", f"{direct:.2f} ms")


async def start(provider: Provider) -> AsyncIterator[Figure]:
    """From the start of the process to the end of its first relayed reply, on a new data folder."""
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for kind in _kinds():
            async with kind(provider) as proxy:
                seconds[proxy.name].append(proxy.ready_s)
    yield _times_less("Ready to relay", {name: median(each) for name, each in seconds.items()}, "s", 5)


def _kinds() -> list[Callable[[Provider], Server]]:
    LiteLLM.install()
    return [Steptape, LiteLLM, Nginx] if Nginx.program() else [Steptape, LiteLLM]


@asynccontextmanager
async def _warm_proxies(provider: Provider) -> AsyncIterator[list[Server]]:
    async with AsyncExitStack() as stack:
        proxies = [await stack.enter_async_context(kind(provider)) for kind in _kinds()]
        for proxy in proxies:
            await proxy.run(agents(4) + agents(2, Shape(steps=2, stream=True)), at_once=4)
        yield proxies


@contextmanager
def _peak_memory(servers: list[Server]) -> Iterator[dict[str, float]]:
    peaks = {server.name: 0.0 for server in servers}

    async def sample() -> None:
        while True:
            peaks.update({server.name: max(peaks[server.name], server.resident_mb()) for server in servers})
            await asyncio.sleep(0.05)

    sampling = asyncio.create_task(sample())
    try:
        yield peaks
    finally:
        sampling.cancel()


def _times_less(name: str, values: Mapping[str, float], unit: str, target: int) -> Figure:
    times = values["LiteLLM"] / values["Steptape"]
    measured = f"{times:.1f} times less: {_listed(values, unit)}"
    return Figure(name, measured, f"{target} times less than LiteLLM", times >= target)


def _listed(values: Mapping[str, float], unit: str, digits: int = 2) -> str:
    return ", ".join(f"{name} {value:.{digits}f} {unit}".strip() for name, value in values.items())
