"""Time the dashboard in headless Chromium, on a store of a million steps.

    python -m benchmarks.dashboard [--steps 1000000] [--runs 5]

Each load is a new document in a browser that has seen the dashboard before, timed until its content is
painted. Figures are medians. It needs the `dev` extra and Chromium, and uses loopback only.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

import httpx
from playwright.sync_api import Page

from benchmarks import big_store
from tests.support import Call, Provider, Proxy, Say
from tests.support.browser import chromium

LONG_SESSION_STEPS = 300
RELAYED_REQUESTS = 400

Figure = tuple[str, float, float | None]
"""What was timed, its milliseconds, and its target."""

# Resolves, once a frame that has the selector is painted, to the time since `start`.
# Looking at every frame would keep the browser drawing, on the cores that the server needs.
UNTIL_PAINTED = """([selector, count, start]) => new Promise((resolve) => {
    const look = () => {
        if (document.querySelectorAll(selector).length < count) return;
        changes.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    };
    const changes = new MutationObserver(look);
    changes.observe(document, {childList: true, attributes: true, subtree: true});
    look();
})"""


def read_file(path: str) -> str:
    return "\n".join(f"{path}:{line}: the quick brown fox jumps over the lazy dog" for line in range(36))


def record_long_session(proxy: Proxy) -> list[str]:
    """Through the proxy, with a result of 2 KB at each step. Gives the session's id and its steps' ids."""
    proxy.provider.script = lambda asked: Say(
        f"Now file {asked.step}.", [Call("read_file", {"path": f"src/{asked.step}.py"})]
    )
    agent = proxy.agent(tools=[read_file], system="You review code.")
    last = agent.run("Review every file", max_steps=LONG_SESSION_STEPS)
    return [last.session, *(answer.step for answer in agent.answers)]


def time_load(page: Page, url: str, selector: str, count: int = 1) -> float:
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    return float(page.evaluate(UNTIL_PAINTED, [selector, count, 0]))


def time_move(page: Page, selector: str) -> float:
    start = page.evaluate("() => performance.now()")
    page.keyboard.press("ArrowRight")
    return float(page.evaluate(UNTIL_PAINTED, [selector, 1, start]))


def page_figures(page: Page, proxy: Proxy, runs: int) -> Iterator[Figure]:
    session, *steps = record_long_session(proxy)
    chart = ".plot .main-svg .cartesianlayer"
    loads = (
        ("Session list", "", "tbody tr", 50, 1000),
        ("Session list, by cost", "?sort=cost", "tbody tr", 50, 1000),
        ("Session list, one status", "?status=done", "tbody tr", 50, None),
        ("Search, a common word", "?q=revenue", "mark", 1, 2000),
        ("Search, Chinese", f"?q={quote('天气')}", "mark", 1, 2000),
        ("Search, no match", "?q=nowhere-to-be-found", ".empty", 1, 2000),
        ("Overview", "overview", ".tile", 1, 1000),
        ("Overview, with its six charts", "overview", chart, 6, None),
        ("Tools", "tools", "tbody tr", 1, None),
        ("Session of 300 steps", f"sessions/{session}", ".step", LONG_SESSION_STEPS, 2000),
        ("Session of 300 steps, with its chart", f"sessions/{session}", chart, 1, None),
    )
    for name, path, selector, count, target in loads:
        times = [time_load(page, f"{proxy.url}/ui/{path}", selector, count) for _ in range(runs + 1)]
        yield name, statistics.median(times[1:]), target

    time_load(page, f"{proxy.url}/ui/sessions/{session}?step={steps[250]}", chart)
    moves = [time_move(page, f'[data-step="{step}"][aria-current]') for step in steps[251:271]]
    yield "Moving one step", statistics.median(moves), 200
    page.get_by_role("link", name="Model saw").click()
    page.wait_for_selector(".pane .message")
    moves = [time_move(page, f'.pane [data-source*="{step}"]') for step in steps[271:291]]
    yield "Moving one step, with what the model saw", statistics.median(moves), 200


def relay_times(proxy: Proxy, times: list[float]) -> None:
    with httpx.Client(trust_env=False) as http:
        for number in range(RELAYED_REQUESTS):
            agent = proxy.agent()
            agent.add_query(f"Ping {number}")
            request, start = agent.request(), time.perf_counter()
            http.send(request).raise_for_status()
            times.append((time.perf_counter() - start) * 1000)
            time.sleep(0.02)


def relay_figures(proxy: Proxy, name: str, meanwhile: Callable[[], object]) -> Iterator[Figure]:
    proxy.provider.script = lambda _: Say("Pong.")
    times: list[float] = []
    sender = threading.Thread(target=relay_times, args=(proxy, times))
    sender.start()
    while sender.is_alive():
        meanwhile()
    yield f"A relayed request {name}, median", statistics.median(times), None
    yield f"A relayed request {name}, p99", statistics.quantiles(times, n=100)[98], None


def all_figures(page: Page, proxy: Proxy, runs: int) -> Iterator[Figure]:
    def browse() -> None:
        for path, selector in ("", "tbody tr"), ("?q=revenue", "mark"), ("overview", ".tile"):
            time_load(page, f"{proxy.url}/ui/{path}", selector)

    yield from page_figures(page, proxy, runs)
    page.goto("about:blank")
    yield from relay_figures(proxy, "with no dashboard open", lambda: time.sleep(0.1))
    yield from relay_figures(proxy, "while pages load without a pause", browse)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Provider() as provider, chromium() as browser:
        big_store.build(Path(scratch) / "data", arguments.steps)
        with Proxy(Path(scratch), provider, process=True) as proxy:
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            print("| Figure | ms | Target |\n|---|--:|---|")
            for name, milliseconds, target in all_figures(page, proxy, arguments.runs):
                verdict = (
                    "" if target is None else f"{target:,}, {'met' if milliseconds < target else 'missed'}"
                )
                print(f"| {name} | {milliseconds:,.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
