"""Steptape side by side with no proxy, nginx, SMG and LiteLLM's proxy."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from itertools import product
from statistics import mean, median

from benchmarks.agent import EVENTS, Agent, Shape
from benchmarks.report import Figure
from benchmarks.servers import PRODUCTION, Analysed, LiteLLM, Nginx, Provider, Server, Smg

AGENTS = 32
ROUNDS = 3
"""The proxies take turns, so that a slow spell of the machine falls on all of them."""
PLAIN, STREAMED = Shape(), Shape(stream=True)
IN_PRODUCTION = Shape(users=10_000, has_clock=True)
_FEW_ARGUMENTS, _MOSTLY_ARGUMENTS = 10, 90


def agents(count: int, shape: Shape = PLAIN) -> list[Agent]:
    return [Agent(shape) for _ in range(count)]


async def cpu(provider: Provider) -> AsyncIterator[Figure]:
    """CPU a request and resident memory, with 32 agents."""
    await provider.set_gap(0.001)
    async with _warm_proxies(provider) as proxies, Analysed(provider, config=PRODUCTION) as production:
        await production.run(agents(4, IN_PRODUCTION), at_once=4)
        own, *peers = proxies
        loads: dict[str, tuple[Shape, int, list[Server]]] = {
            "production": (IN_PRODUCTION, _FEW_ARGUMENTS, [production, *peers]),
            "plain": (PLAIN, _FEW_ARGUMENTS, proxies),
            "a stream of text": (STREAMED, _FEW_ARGUMENTS, proxies),
            "a stream of tool arguments": (STREAMED, _MOSTLY_ARGUMENTS, proxies),
        }
        runs = {name: defaultdict[str, list[float]](list) for name in loads}
        with _peak_memory(proxies) as memory:
            for _, (name, (shape, argument_events, servers)) in product(range(ROUNDS), loads.items()):
                await provider.call("PUT", "/argument_events", argument_events)
                for server in servers:
                    runs[name][server.name].append(await _cpu_ms(server, shape))
        reads = mean(answer.reads for answer in await own.run(agents(1, STREAMED)))
    ms = {name: {proxy: median(each) for proxy, each in run.items()} for name, run in runs.items()}
    times = (in_production := ms.pop("production"))["Steptape"] / ms["plain"]["Steptape"]
    measured = f"{times:.2f} times the plain load: {_listed(in_production, 'ms')}"
    yield Figure("CPU a request, production", measured, "at most 1.5 times", times <= 1.5)
    for name, values in ms.items():
        times = values["Steptape"] / values["SMG"]
        yield Figure(f"CPU a request, {name}", f"{times:.2f} times SMG's", "at most twice", times <= 2)
        yield _times_less(f"CPU a request, {name}", values, "ms", 12)
    yield Figure(f"Reads in which one app got {EVENTS} events", f"{reads:.0f}")
    share = memory["Steptape"] / memory["LiteLLM"]
    measured = f"{share:.0%}: {_listed(memory, 'MB', digits=0)}"
    yield Figure("Peak resident memory", measured, "at most 60% of LiteLLM's", share <= 0.6)


async def _cpu_ms(server: Server, shape: Shape) -> float:
    """A few seconds of load. LiteLLM needs far fewer requests for that."""
    if isinstance(server, LiteLLM):
        return await server.cpu_ms(agents(AGENTS, shape), AGENTS, steps=2 if shape.stream else None)
    return await server.cpu_ms(agents((2 if shape.stream else 10) * AGENTS, shape), AGENTS)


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
    Smg.install()
    return [Analysed, Smg, LiteLLM, *([Nginx] if Nginx.program() else [])]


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
