"""The scripted provider is held to what the real SDKs accept."""

import threading

import httpx
import pytest

from tests.support import APIS, SDKS, Agent, Raw, Say, run_sdk, weather

RESULTS = ["Oslo: 12 °C", "Zürich: 18 °C", "Bern: 12 °C"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("sdk", SDKS)
def test_real_sdks_run_a_tool_loop(provider, sdk, stream):
    provider.script = weather.SCRIPT
    assert run_sdk(sdk, provider.url, weather.QUERY, [weather.get_weather], stream) == weather.ANSWER
    first, _, last = provider.requests
    assert (last.query, last.results, last.tools) == (weather.QUERY, RESULTS, ["get_weather"])
    assert first.stream is stream
    assert (b"Is it warmer" not in last.body) == (sdk in ("responses-chained", "anthropic"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_plain_agent_runs_a_tool_loop_and_retries(provider, api, stream):
    provider.script = weather.SCRIPT
    agent = Agent(provider.url, api, stream, [weather.get_weather], system="Be brief.")
    assert agent.run(weather.QUERY).text == weather.ANSWER
    assert (provider.requests[2].results, provider.requests[2].system) == (RESULTS, "Be brief.")
    provider.queue(Say("slow down", status=429))
    failed = agent.ask("And now?")
    assert (failed.status, failed.error) == (429, "slow down")
    assert agent.send().text == "I will look up both."


def test_raw_bytes_wait_at_a_gate_and_can_be_cut(provider):
    gate = threading.Event()
    provider.queue(Raw([b"one", gate, b"two"], status=201, cut=True))
    with httpx.stream("GET", f"{provider.url}/anything") as response:
        chunks = response.iter_raw()
        assert (response.status_code, next(chunks)) == (201, b"one")
        gate.set()
        assert next(chunks) == b"two"
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)


def test_a_caller_that_leaves_is_noticed(provider):
    provider.queue(Raw([b"one", threading.Event()]))
    with httpx.stream("GET", provider.url):
        pass
    assert provider.requests[0].hung_up.wait(30)
