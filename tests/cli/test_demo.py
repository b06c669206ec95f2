import json
import os
from itertools import takewhile

import pytest

from steptape.cli.demo.scenes import SCENES, demo_server, play_scenes
from steptape.cli.demo.stage import Stage
from steptape.client.api import ControlClient
from tests.support import Agent, wait_for


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    stage = Stage(pace=0)
    with demo_server(stage, tmp_path_factory.mktemp("demo"), 0) as server, ControlClient(server.url) as api:
        play_scenes(stage, lambda scene, answer: None)
        wait_for(api.approvals)
        yield api


def session(demo, words):
    (row,) = [row for row in demo.sessions() if words in row["query"]]
    return row | {"calls": [call for step in demo.steps(row["id"]) for call in step["tool_calls"]]}


def test_each_scene_is_one_priced_session_in_all_four_formats(demo):
    assert len(demo.sessions()) == len(SCENES)
    assert demo.sql("SELECT count(DISTINCT api) FROM steps WHERE kind = 'model'").rows == [[4]]
    unpriced = "SELECT model FROM steps WHERE kind = 'model' AND status = 'ok' AND coalesce(cost_usd, 0) = 0"
    assert demo.sql(unpriced).rows == []


@pytest.mark.parametrize(
    ("words", "status", "steps", "calls"),
    [
        ("北京", "done", 4, ["ok"] * 4),
        ("revenue", "done", 4, ["ok", "error", "ok"]),
        ("Book a room", "done", 5, ["ok", "ok", "error", "ok"]),
        ("invoice", "stopped", 12, ["ok"] * 12),
        ("state of order", "stopped", 4, ["ok", "ok", "denied"]),
        ("team day", "done", 10, ["ok"] * 7),
    ],
)
def test_how_each_scene_ends(demo, words, status, steps, calls):
    row = session(demo, words)
    assert (row["status"], row["steps"], [call["status"] for call in row["calls"]]) == (status, steps, calls)


def test_the_scripted_answer_agrees_with_the_real_database(demo):
    row = session(demo, "revenue")
    figures = [f"${each['revenue']:,}" for each in json.loads(row["calls"][-1]["tool_result"])]
    assert len(figures) == 6
    assert all(figure in demo.steps(row["id"])[-1]["text"] for figure in figures)


def test_the_team_has_four_named_agents_and_a_skill(demo):
    where = f"WHERE session_id = '{session(demo, 'team day')['id']}'"
    agents = demo.sql(f"SELECT agent, parent_step_id IS NULL FROM agents {where} ORDER BY started_at").rows
    assert agents == [["Coordinator", True], ["Researcher", False], ["Writer", False], ["Reviewer", False]]
    assert demo.sql(f"SELECT DISTINCT skill FROM skills {where}").rows == [["weather"]]
    over_mcp = f"SELECT tool_name, server, latency_exact FROM tool_calls {where} AND source = 'mcp'"
    assert demo.sql(over_mcp).rows == [["get_weather", "weather", True]] * 2


def test_the_email_is_sent_once_it_is_approved(demo):
    (pending,) = demo.approvals()
    assert (pending["tool_name"], session(demo, "refund")["status"]) == ("send_email", "held")
    demo.decide(pending["id"], "approve")
    wait_for(lambda: session(demo, "refund")["status"] == "done")
    assert json.loads(session(demo, "refund")["calls"][-1]["tool_result"])["sent"] is True


def test_a_users_own_app_is_told_that_this_is_the_demo(demo):
    answer = Agent(demo.url).ask("Hello?")
    demo.delete_session(answer.session)
    assert "`steptape demo`" in answer.error


def test_the_command_keeps_apart_from_the_users_data_and_settings(tmp_path, launch):
    (tmp_path / "steptape.toml").write_text("not toml")
    (tmp_path / "temp").mkdir()
    variables = {
        "STEPTAPE_DATA": str(tmp_path / "mine"),
        "STEPTAPE_MAX_STEPS": "0",
        "TMPDIR": str(tmp_path / "temp"),
    }
    demo = launch("demo", "--fast", "--port", 0, cwd=tmp_path, env=os.environ | variables)
    printed = "".join(takewhile(lambda line: "Ctrl+C" not in line, demo.stdout))
    assert "The models are scripted" in printed
    assert "Birch is booked" in printed
    demo.terminate()
    assert (demo.wait(30), demo.stderr.read()) == (0, "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["steptape.toml", "temp"]
