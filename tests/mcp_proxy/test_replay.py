import sys
import textwrap
from pathlib import Path

import pytest
from mcp import MCPError

from tests.mcp_proxy.clients import ERAS, as_tool
from tests.support import Agent, Call, Say, in_order, weather


def work(rig, client, prefix):
    agent = Agent(rig.proxy.url + prefix, tools=[as_tool(client, "get_weather")])
    return [
        [tool.name for tool in client.list_tools().tools],
        client.read_resource("weather://stations").contents[0].text,
        client.get_prompt("forecast", {"city": "Oslo"}).messages[0].content.text,
        agent.run(weather.QUERY).text,
        client.text("delete", path="/x"),
        client.text("fail"),
    ]


def counts(rig, replay):
    return rig.proxy.api.call("GET", f"/api/replays/{replay}")


@pytest.mark.parametrize("era", ERAS)
def test_a_tape_replays_on_either_transport_with_no_server(rig, start_proxy, provider, era):
    provider.script = weather.SCRIPT
    with rig.client("http", era, "first") as client:
        recorded = work(rig, client, "/s/first")
    steps = len(rig.sql("SELECT 1 FROM steps"))
    tape = rig.proxy.api.export_tape("first")
    rig.done()
    rig.proxy = start_proxy()
    session = rig.proxy.api.import_tape(tape)
    for transport in "http", "stdio":
        replay = rig.proxy.api.create_replay(session).id
        with rig.client(transport, era, replay) as client:
            assert work(rig, client, f"/r/{replay}") == recorded
            assert counts(rig, replay) == {"served": steps, "live": 0, "missed": 0, "unused": 0}
            assert rig.proxy.cli("diff", session, replay).returncode == 0
            assert client.list_tools().tools
            with pytest.raises(MCPError, match=r"first differs at mcp:weather.arguments.city.*Paris"):
                client.text("get_weather", city="Paris")
        assert counts(rig, replay)["missed"] == 1
    assert rig.done() == []


@pytest.mark.parametrize(("transport", "era"), [("http", "legacy"), ("stdio", "auto")])
def test_a_fork_calls_the_real_server_only_from_its_step(rig, provider, transport, era):
    def run(session, prefix, transport):
        with rig.client(transport, era, session) as client:
            return (
                Agent(rig.proxy.url + prefix, tools=[as_tool(client, "get_weather")]).run(weather.QUERY).text
            )

    provider.script = weather.SCRIPT
    run("first", "/s/first", "http")
    rig.done()
    fork = rig.proxy.api.create_replay("first", from_step=1).id
    assert run(fork, f"/r/{fork}", transport) == weather.ANSWER
    assert [line for line in rig.done() if line != "started"] == ["get_weather Bern"]
    assert rig.proxy.api.replay_details(fork).faithful


def test_a_fork_of_edited_code_gets_the_servers_present_tools(rig):
    with rig.client("http", "legacy", "first") as client:
        client.list_tools()
        rig.proxy.agent(headers={"x-steptape-session": "first"}).ask("Hi.")
    for match, is_served in (("exact", True), ("conversation", False)):
        fork = rig.proxy.api.create_replay("first", from_step=0, match=match).id
        with rig.client("http", "legacy", fork) as client:
            assert client.list_tools().tools
        listed = [step for step in rig.proxy.api.steps(fork) if step["kind"] == "mcp"][-1]
        assert (listed["replayed"], rig.proxy.api.replay_details(fork).faithful) == (is_served, True)


def test_a_fixed_url_still_sends_no_email_twice(rig, provider):
    provider.script = in_order(Say(calls=[Call("send_email", {"to": "a"})]), Say("Sent."))
    with rig.client() as client:
        tools = [as_tool(client, "send_email")]
        replay = rig.proxy.api.create_replay(rig.proxy.agent(tools=tools).run("Write").session).id
        assert Agent(f"{rig.proxy.url}/r/{replay}", tools=tools).run("Write").text == "Sent."
    assert rig.done() == ["send_email a"]
    assert counts(rig, replay) == {"served": 3, "live": 0, "missed": 0, "unused": 0}


def test_a_call_that_timed_out_times_out_again(rig):
    def hang(session):
        with rig.client(session=session) as client, pytest.raises(MCPError, match="timed out"):
            client.call_tool("hang", read_timeout_seconds=0.5)
        rig.proxy.wait_for_rows(f"SELECT 1 FROM steps WHERE status = 'aborted' AND session_id = '{session}'")

    hang("first")
    hang(rig.proxy.api.create_replay("first").id)


def test_a_server_that_the_recording_lacks_is_named(rig, provider):
    provider.script = in_order(Say(calls=[Call("mcp__mail__send")]), Say("Sent."))
    replay = rig.proxy.api.create_replay(rig.proxy.agent().run("Write").session).id
    with pytest.raises(ExceptionGroup), rig.client(session=replay):
        pass
    [alert] = rig.sql("SELECT message FROM alerts WHERE kind = 'replay_uncovered'")
    assert "does not cover the MCP server weather" in alert["message"]
    assert "does not cover the MCP server mail" in rig.proxy.api.replay_details(replay).summary()[-1]


def test_the_wrapper_finds_its_run_and_its_replay_by_ancestry(rig, tmp_path):
    app = f"""
        from tests.mcp_proxy.clients import connected, wrapped
        with connected(wrapped({str(rig.log)!r})) as client:
            print(client.text("send_email", to="a"))
    """
    command, root = ["--", sys.executable, "-c", textwrap.dedent(app)], Path(__file__).parents[2]
    recorded = rig.proxy.cli("run", *command, cwd=root)
    assert (recorded.stdout, rig.done()) == ("sent\n", ["started", "send_email a"])
    replayed = rig.proxy.cli("replay", "last", *command, cwd=root)
    assert (replayed.stdout, replayed.returncode, rig.done()) == ("sent\n", 0, [])
    assert "weather is not started" in replayed.stderr


def test_a_redacted_call_is_stored_masked_and_still_replays(start_rig):
    rig = start_rig("[redact]\npatterns = ['\\d{3}-\\d{4}']")
    with rig.client(session="first") as client:
        client.text("send_email", to="555-0100")
    assert b"555-0100" not in rig.proxy.api.export_tape("first", mask=False)
    with rig.client(session=rig.proxy.api.create_replay("first").id) as client:
        assert client.text("send_email", to="555-0100") == "sent"
    assert rig.done() == ["send_email 555-0100"]
