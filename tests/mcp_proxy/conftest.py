import socket
import subprocess
import tomllib

import pytest

from tests.mcp_proxy.clients import SERVER, connected, wrapped
from tests.support import free_port, wait_for


@pytest.fixture(scope="session")
def http_server(tmp_path_factory):
    log, port = tmp_path_factory.mktemp("mcp") / "log", free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*SERVER, log, str(port)]) as process:
        wait_for(is_listening, 60)
        yield f"http://127.0.0.1:{port}/mcp", log
        process.kill()


class Rig:
    """Steptape in front of the weather server."""

    def __init__(self, proxy, log):
        self.proxy, self.log, self.sql = proxy, log, proxy.sql

    def client(self, transport="http", era="auto", session=None):
        if transport == "http":
            return connected(f"{self.proxy.url}{f'/s/{session}' if session else ''}/mcp/weather", era)
        variables = {"STEPTAPE_URL": self.proxy.url, "STEPTAPE_SESSION": session} if session else None
        return connected(wrapped(self.log, "--data", self.proxy.data, env=variables), era)

    def done(self):
        """What the server has done, since this was last asked."""
        lines = self.log.read_text(encoding="utf-8").splitlines()
        self.log.write_text("")
        return lines

    def decide(self, decision):
        [approval] = wait_for(self.proxy.api.approvals)
        self.proxy.api.decide(approval["id"], decision)
        return approval


@pytest.fixture
def start_rig(start_proxy, http_server):
    url, log = http_server
    log.write_text("")
    return lambda config="": Rig(start_proxy({"mcp": {"weather": {"url": url}}} | tomllib.loads(config)), log)


@pytest.fixture
def rig(start_rig):
    return start_rig()
