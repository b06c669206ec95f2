import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import STEPTAPE, free_port, steptape

ECHO = """
import json, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
print("Listening on stdio", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["params"]["name"] == "crash":
        sys.exit(3)
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"content": []}}), flush=True)
"""


@contextmanager
def wrapper(*flags, **options):
    command = [*STEPTAPE, "mcp", "--name", "echo", *map(str, flags), "--", sys.executable, "-c", ECHO]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, encoding="utf-8", **pipes, **options) as process:
        yield process


def call(process, name="echo"):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}
    print(json.dumps(request), file=process.stdin, flush=True)
    line = process.stdout.readline()
    return line and json.loads(line)["result"]


def test_with_no_server_it_says_so_and_passes_traffic_until_one_runs(proxy):
    proxy.stop()
    with wrapper("--data", proxy.data) as process:
        assert call(process) == {"content": []}
        proxy.start()
        assert call(process) == {"content": []}
        assert call(process, "crash") == ""
        said = process.stderr.read()
    assert process.returncode == 3
    assert "pass through, and are not recorded" in said and "Listening on stdio" in said
    assert proxy.sql("SELECT status, tool_result FROM tool_calls ORDER BY started_at") == [
        {"status": "ok", "tool_result": ""},
        {"status": "error", "tool_result": "The MCP server exited with 3 before it answered."},
    ]


def test_a_signal_reaches_the_server(tmp_path):
    with wrapper("--data", tmp_path / "data") as process:
        call(process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 9
    assert not (tmp_path / "data").exists()


def test_calls_are_refused_once_a_server_with_rules_has_gone(start_proxy):
    proxy = start_proxy('[[tools.rules]]\nmatch = "drop"\naction = "deny"')
    with wrapper("--url", proxy.url) as process:
        assert call(process) == {"content": []}
        proxy.stop()
        assert call(process)["isError"]
    with wrapper("--data", proxy.data, "--config", proxy.config_file) as process:
        assert "cannot check" in call(process)["content"][0]["text"]


def test_a_server_that_wants_a_token_is_not_passed_by(start_proxy):
    with wrapper("--url", start_proxy('token = "secret"').url) as process:
        assert "needs an access token" in call(process)["content"][0]["text"]


def test_a_replay_whose_server_has_gone_starts_nothing(monkeypatch):
    url = f"http://127.0.0.1:{free_port()}"
    for name, value in {"URL": url, "SESSION": "one", "RUN_URL": f"{url}/r/one"}.items():
        monkeypatch.setenv(f"STEPTAPE_{name}", value)
    with wrapper() as process:
        assert call(process)["isError"]
        assert "Listening" not in process.communicate()[1]


@pytest.mark.parametrize(
    ("name", "code", "said"), [("ok", 127, "cannot run no-such-program"), ("a/b", 2, "--name must")]
)
def test_a_bad_command_line_is_explained(name, code, said):
    result = steptape("mcp", "--name", name, "--", "no-such-program")
    assert (result.returncode, result.stdout) == (code, "") and said in result.stderr
