import asyncio
import dataclasses
import datetime
import decimal
import enum
import inspect
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

from steptape.client import session, tool
from steptape.tracer.errors import RefusalError, UnavailableError
from tests.support import Agent, Call, Say, free_port, in_order, weather


class Sky(enum.Enum):
    CLEAR = "clear"


class Point(NamedTuple):
    x: float
    y: float


@dataclasses.dataclass(frozen=True, slots=True)
class Reading:
    sky: Sky
    at: Point


class Forecast(pydantic.BaseModel):
    day: datetime.date
    readings: list[Reading]


class QuotaError(Exception):
    def __init__(self, *, left):
        super().__init__(f"{left} left")
        self.left = left


class RunContextWrapper:
    pass


def steps(proxy, count):
    return proxy.wait_for_rows("SELECT * FROM steps WHERE kind = 'tool' ORDER BY started_at", count)


def replaying(proxy, recorded="first", **options):
    return session(replay=proxy.api.create_replay(recorded, **options).id, url=proxy.url)


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


def test_a_run_joins_the_models_call_and_shows_the_exception_that_the_framework_hid(
    proxy, provider, monkeypatch
):
    monkeypatch.setenv("STEPTAPE_URL", proxy.url)

    @tool(name="book")
    def really_book(context, room: str, hours: float = 1.0):
        time.sleep(0.05)
        raise KeyError(room)

    def book(room, hours):
        raised(really_book, RunContextWrapper(), room, float(hours))
        return "Something went wrong."

    provider.script = in_order(Say(calls=[Call("book", {"room": "Birch", "hours": 2})]), Say("Sorry."))
    answer = proxy.agent(tools=[book]).run("Book Birch")
    [step] = steps(proxy, 1)
    assert (step["session_id"], step["agent"], step["status"]) == (answer.session, "main", "error")
    [call] = proxy.sql("SELECT * FROM tool_calls")
    assert (call["status"], call["tool_result"], call["latency_exact"]) == (
        "error",
        "KeyError: 'Birch'",
        True,
    )
    assert call["latency_ms"] >= 50


def test_a_replay_gives_equal_values_from_a_tape_without_running_anything(proxy):
    forecast = Forecast(day=datetime.date(2026, 1, 2), readings=[Reading(Sky.CLEAR, Point(1.0, 2.5))])
    values = [
        None,
        "half \ud83d",
        {"b": 1, "a": [2**70, 1.0]},
        (1, {2}),
        {1: b"\xff", "$python": 0},
        forecast,
    ]
    values += [decimal.Decimal("1.10"), float("inf"), Path("/a")]
    ran = []

    @tool
    async def give(number):
        ran.append(number)
        return values[number]

    def give_all():
        return [asyncio.run(give(number)) for number in range(len(values))]

    with session("first", url=proxy.url):
        assert give_all() == values
    steps(proxy, len(values))
    with replaying(proxy, proxy.api.import_tape(proxy.api.export_tape("first"))) as replay:
        assert repr(replayed := give_all()) == repr(values) and replayed == values
    assert len(ran) == len(values)
    assert proxy.api.replay_details(replay.id).counts.served == len(values)


def test_a_replay_raises_what_was_raised(proxy):
    def unloaded():
        raise type("GoneError", (TimeoutError,), {"__module__": "not.imported", "__qualname__": "Gone"})(
            "late"
        )

    failures = [
        lambda: {}["key"],
        lambda: Path("/no/such/file").read_text(),
        lambda: Forecast(day="never"),
        lambda: b"\xff".decode(),
        lambda: (_ for _ in ()).throw(QuotaError(left=0)),
        unloaded,
    ]
    fail = tool(name="fail")(lambda number: failures[number]())
    with session("first", url=proxy.url):
        recorded = [raised(fail, number) for number in range(6)]
    steps(proxy, 6)
    failures.clear()
    with replaying(proxy):
        replayed = [raised(fail, number) for number in range(6)]
    shown = [[(type(e).__name__, str(e), repr(e)) for e in errors] for errors in (recorded, replayed)]
    assert shown[0] == shown[1]
    kinds = [KeyError, FileNotFoundError, ValueError, UnicodeDecodeError, QuotaError, TimeoutError]
    assert all(map(isinstance, replayed, kinds))
    assert (replayed[1].errno, replayed[4].left) == (2, 0)


def test_an_object_that_json_cannot_hold_replays_as_its_text(proxy):
    give = tool(name="give")(lambda handle: range(3))
    with session("first", url=proxy.url):
        give(object())
    steps(proxy, 1)
    with replaying(proxy):
        value = give(object())
    assert str(value) == "range(0, 3)"
    with pytest.raises(AttributeError, match="recorded only the text"):
        value.stop  # noqa: B018


def test_a_strict_replay_never_runs_the_function(proxy, monkeypatch):
    sent = []

    @tool(ignore=["attempt"])
    def send_email(to, attempt=0, api_key=None):
        sent.append(to)

    with session("first", url=proxy.url):
        send_email("a", 1, "real-key-1234"), send_email("unused")
    steps(proxy, 2)
    assert b"real-key" not in proxy.api.export_tape("first", mask=False)
    with replaying(proxy) as replay, ThreadPoolExecutor() as pool, session("inner"):
        pool.submit(send_email, to="a", attempt=2, api_key="dummy-key-5678").result()
        assert "used up" in str(raised(send_email, "a", 3, "real-key-1234"))
    monkeypatch.setenv("STEPTAPE_URL", proxy.url)
    monkeypatch.setenv("STEPTAPE_SESSION", replay.id)
    with pytest.raises(RefusalError, match=r"send_email\(\).to"):
        send_email("b")
    assert proxy.api.call("GET", f"/api/replays/{replay.id}") == {
        "served": 1,
        "live": 0,
        "missed": 2,
        "unused": 1,
    }
    proxy.stop()
    with pytest.raises(UnavailableError):
        send_email("c")
    assert sent == ["a", "unused"]


def test_a_fork_runs_only_the_tools_after_its_step(proxy, provider):
    provider.script, ran = weather.SCRIPT, []

    @tool
    def get_weather(city: str):
        ran.append(city)
        return weather.get_weather(city)

    with session("first", url=proxy.url) as run:
        Agent(run.url("").rstrip("/"), tools=[get_weather]).run(weather.QUERY)
    steps(proxy, 3)
    with replaying(proxy, from_step=1) as fork:
        assert Agent(fork.url("").rstrip("/"), tools=[get_weather]).run(weather.QUERY).text == weather.ANSWER
    assert ran == ["Oslo", "Zürich", "Bern", "Bern"]
    assert [step["replayed"] for step in steps(proxy, 6)[3:]] == [True, True, False]
    assert len(proxy.sql(f"SELECT 1 FROM tool_calls WHERE session_id = '{fork.id}' AND latency_exact")) == 3


def test_what_a_replayed_tool_did_inside_is_not_missed(proxy, provider):
    provider.script = in_order(Say("A summary."))

    @tool
    def summarise():
        return Agent(f"{proxy.url}/s/first").run("Summarise").text

    with session("first", url=proxy.url):
        summarise()
    steps(proxy, 1)
    with replaying(proxy) as replay:
        assert summarise() == "A summary."
    assert proxy.api.replay_details(replay.id).faithful


def test_a_timeout_strikes_again_in_a_replay(proxy):
    @tool
    async def slow():
        await asyncio.sleep(60)

    def time_out():
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(slow(), 0.05))

    with session("first", url=proxy.url):
        time_out()
    assert steps(proxy, 1)[0]["status"] == "aborted"
    with replaying(proxy):
        time_out()


def test_the_function_looks_and_behaves_the_same(proxy):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    async def look_up(word: str, *, limit: int = 3) -> str:
        """Look a word up."""

    wrapped, same = tool(look_up), tool(name="same")(lambda value: value)
    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(look_up), "Look a word up.")
    assert inspect.iscoroutinefunction(wrapped)
    cycle = []
    cycle.append(cycle)
    with session(url=proxy.url):
        for value in cycle, Unprintable():
            assert same(value) is value
        assert "missing 1 required positional argument" in str(raised(same))
    assert "generator" in str(raised(tool, lambda: (yield)))


APP = """
import sys
from steptape.client import tool
print(tool(lambda: "done")(), *{"httpx", "msgspec", "pydantic", "asyncio"} & set(sys.modules))
"""


def run_app(monkeypatch, url):
    monkeypatch.setenv("STEPTAPE_URL", url)
    return subprocess.run([sys.executable, "-c", APP], capture_output=True, text=True, timeout=60)


def test_a_short_program_reports_before_it_exits(start_proxy, monkeypatch):
    proxy = start_proxy('token = "secret"')
    monkeypatch.setenv("STEPTAPE_TOKEN", "secret")
    monkeypatch.setenv("STEPTAPE_SESSION", "nightly run")
    assert run_app(monkeypatch, proxy.url).stdout == "done\n"
    assert proxy.sql("SELECT session_id, tool_result FROM tool_calls") == [
        {"session_id": "nightly run", "tool_result": "done"}
    ]


def test_a_proxy_that_is_down_or_silent_does_not_break_the_app(monkeypatch):
    down = run_app(monkeypatch, f"http://127.0.0.1:{free_port()}")
    assert (down.stdout, down.returncode) == ("done\n", 0) and "is not recording" in down.stderr
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert run_app(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}").stdout == "done\n"
