"""The Dockerfile's entry point and health check, run outside a container."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from steptape.proxy.serving.address import read_address
from tests.support import free_port, steptape, wait_for

DOCKERFILE = (Path(__file__).resolve().parents[2] / "Dockerfile").read_text()


def instruction(pattern):
    return [sys.executable, *json.loads(re.search(rf"{pattern} (\[.*\])", DOCKERFILE)[1])[1:]]


class Container:
    def __init__(self, folder, name, **variables):
        self.data, self.log, port = folder / name, folder / f"{name}.log", free_port()
        self.url = f"http://127.0.0.1:{port}"
        own = {"DATA": self.data, "PORT": port, "DIGEST_FILE": folder / "token" / "admin.sha256", **variables}
        self.env = os.environ | {f"STEPTAPE_{key}": str(value) for key, value in own.items()}
        with self.log.open("w") as log:
            command = [*instruction("ENTRYPOINT"), "serve"]
            self.process = subprocess.Popen(command, env=self.env, cwd=folder, stdout=log, stderr=log)

    def shown_tokens(self):
        wait_for(lambda: read_address(self.data) or self.process.poll() is not None, 60)
        return re.findall(r"STEPTAPE_TOKEN=(\w+)", self.log.read_text())

    def status_for(self, token):
        return httpx.get(
            f"{self.url}/api/approvals", headers={"authorization": f"Bearer {token}"}, timeout=60
        ).status_code

    def is_healthy(self):
        return subprocess.run(instruction("   CMD"), env=self.env, capture_output=True).returncode == 0

    def close(self):
        self.process.terminate()
        self.process.wait(60)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as running:

        def started(name, **variables):
            container = Container(tmp_path, name, **variables)
            running.callback(container.close)
            return container

        yield started


def test_proxies_that_start_together_share_one_token_which_is_shown_once(start, tmp_path):
    one, two = start("one"), start("two")
    [token] = one.shown_tokens() + two.shown_tokens()
    assert [one.status_for(token), two.status_for(token), one.status_for("another")] == [200, 200, 401]
    assert one.is_healthy()
    assert "needs an access token" in steptape("sessions", env=one.env).stderr
    assert steptape("sessions", "--json", env=one.env | {"STEPTAPE_TOKEN": token}).stdout.strip() == "[]"
    one.close()
    assert (one.process.returncode, one.is_healthy()) == (0, False)
    again = start("one")
    assert (again.shown_tokens(), again.status_for(token)) == ([], 200)
    digest = (tmp_path / "token" / "admin.sha256").read_text().strip()
    assert again.status_for(digest) == 401
    kept = [path for path in tmp_path.glob("*/**/*") if path.is_file()]
    assert not [path for path in kept if token.encode() in path.read_bytes()]


def test_a_token_that_is_given_is_the_only_one(start, tmp_path):
    given = start("one", TOKEN="my-own-token")
    assert (given.shown_tokens(), given.status_for("my-own-token")) == ([], 200)
    assert not (tmp_path / "token").exists()


def test_an_empty_digest_file_never_means_no_token(start, tmp_path):
    (tmp_path / "token").mkdir()
    (tmp_path / "token" / "admin.sha256").touch()
    damaged = start("one")
    assert damaged.process.wait(60) == 2
    assert "admin.sha256 is damaged" in damaged.log.read_text()
