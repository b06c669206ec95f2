"""Traces of calls to a real MCP server, and of a session that two real proxies share."""

from tests.mcp_proxy.clients import as_tool, connected, wrapped
from tests.support import wait_for, weather
from tests.support.postgres import Postgres
from tests.support.valkey import Valkey
from tests.team.traffic import hop
from tests.telemetry.test_traces import WEATHER_TREE


def test_an_mcp_call_is_one_span(collector, proxy, provider, tmp_path):
    provider.script = weather.SCRIPT
    variables = {"STEPTAPE_URL": proxy.url, "STEPTAPE_SESSION": "trip"}
    with connected(wrapped(tmp_path / "log", "--data", proxy.data, env=variables)) as client:
        client.list_tools()
        tools, headers = [as_tool(client, "get_weather")], {"x-steptape-session": "trip"}
        proxy.agent(model="m", tools=tools, headers=headers).run(weather.QUERY)
        assert client.call_tool("fail").is_error
    proxy.stop()
    calls = collector.named("tools/call")
    assert [(span.name, span.attributes.get("error.type")) for span in calls] == [
        *[("tools/call get_weather", None)] * 3,
        ("tools/call fail", "tool_error"),
    ]
    assert {span.parent for span in calls[:3]} == {collector.named("invoke_agent")[0].id}
    assert {span.attributes["steptape.mcp.server"] for span in calls} == {"weather"}
    assert collector.named("tools/list") and not collector.named("execute_tool")
    assert len(collector.outline()) == len(collector.spans)
    assert collector.metrics["mcp.client.operation.duration"]


def test_two_proxies_make_one_trace(collector, start_proxy, provider, tmp_path):
    provider.script = weather.SCRIPT
    with Postgres() as postgres, Valkey(tmp_path / "valkey") as valkey:
        config = {"team": {"database": postgres.new_database(), "valkey": valkey.url}}
        with start_proxy(config) as a, start_proxy(config) as b:
            hop(a.agent(model="m", tools=[weather.get_weather]), [a.url, b.url, a.url])
            for proxy in (a, b):
                proxy.wait_for_rows("SELECT id FROM steps", 3)
            wait_for(lambda: len(collector.named("chat")) == 3)
    assert collector.outline() == WEATHER_TREE
    assert (len(collector.spans), len({span.trace for span in collector.spans})) == (8, 1)
