"""What the tests share. The fixtures are in tests/conftest.py.

    @pytest.mark.parametrize("api", APIS)
    def test_a_run_is_stopped_at_its_limit(start_proxy, provider, api):
        proxy = start_proxy("max_steps = 2")
        provider.script = weather.SCRIPT
        answer = proxy.agent(api, stream=True, tools=[weather.get_weather]).run(weather.QUERY)
        assert (answer.status, answer.refusal, len(provider.requests)) == (402, "budget", 2)
        assert proxy.sql("SELECT status FROM sessions") == [{"status": "stopped"}]

A script is any function from `Asked` to `Say` or `Raw`. `provider.queue(...)` gives one-off replies:

    provider.queue(Say("overloaded", status=529), Raw([b"{", gate, b"}"], cut=True))

`provider.render(asked, Say(...))` gives a script a real reply's events, to gate or cut.
"""

from steptape.cli.scripted import APIS, Agent, Answer, Asked, Call, Provider, Raw, Say, Tokens, in_order
from steptape.cli.scripted.provider import EVENT_STREAM
from tests.support import weather
from tests.support.proxy import STEPTAPE, Proxy, free_port, steptape
from tests.support.sdks import SDKS, run_sdk
from tests.support.waiting import wait_for

__all__ = [
    "APIS",
    "EVENT_STREAM",
    "SDKS",
    "STEPTAPE",
    "Agent",
    "Answer",
    "Asked",
    "Call",
    "Provider",
    "Proxy",
    "Raw",
    "Say",
    "Tokens",
    "free_port",
    "in_order",
    "run_sdk",
    "steptape",
    "wait_for",
    "weather",
]
