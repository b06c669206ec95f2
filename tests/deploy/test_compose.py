"""docker-compose.yml, as Docker Compose itself reads it."""

import json
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from steptape.proxy.config import load_settings

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")


def services(*flags):
    command = ["docker-compose", *flags, "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service.get("volumes", ())}


def test_the_default_is_one_service_that_exports_nothing():
    [(name, service)] = services().items()
    assert (name, mounts(service)["/data"]) == ("steptape", "data")
    assert service["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] is None


def test_every_port_is_on_loopback_and_every_mounted_file_exists():
    every = services("--profile", "*").values()
    assert [port["host_ip"] for service in every for port in service.get("ports", ())] == ["127.0.0.1"] * 3
    files = {source for service in every for source in mounts(service).values() if "/" in source}
    assert files == {str(ROOT / "deploy" / name) for name in ("nginx.conf", "steptape.toml")}
    assert all(Path(file).is_file() for file in files)


def test_the_teams_proxies_share_settings_and_a_token_but_not_a_journal(monkeypatch):
    team = services("--profile", "team")
    one, two = team["proxy-1"], team["proxy-2"]
    assert one["environment"] == two["environment"]
    assert {target for target, source in mounts(one).items() if mounts(two)[target] != source} == {"/data"}
    assert str(Path(one["environment"]["STEPTAPE_DIGEST_FILE"]).parent) in mounts(one)
    for name, value in one["environment"].items():
        monkeypatch.setenv(name, mounts(one).get(value, value) or "")
    settings = load_settings()
    assert (settings.token, "balancer" in settings.allowed_hosts) == (None, True)
    assert settings.team.valkey.get_secret_value() == "valkey://valkey:6379"
    assert {"postgres", "valkey"} <= team.keys()
    flags = dict(pairwise(team["valkey"]["command"]))
    assert flags["--maxmemory-policy"] == "noeviction"
    assert int(flags["--maxmemory"].removesuffix("gb")) * 1024 == 2 * settings.team.valkey_max_mb


def test_the_otel_profile_points_the_proxy_at_its_viewer():
    otel = services("--env-file", "deploy/otel.env")
    assert otel.keys() == {"steptape", "jaeger"}
    assert otel["steptape"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://jaeger:4318"
