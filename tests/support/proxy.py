"""A running Steptape for a test. The `start_proxy` and `proxy` fixtures make one and stop it."""

import socket
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import httpx
import tomlkit

from steptape.cli.scripted import Agent
from tests.support.empty_store import put_empty_store
from tests.support.waiting import wait_for

STEPTAPE = [sys.executable, "-m", "steptape.cli"]
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def steptape(*arguments, **options):
    """Run a command to its end. Gives `.returncode`, `.stdout` and `.stderr`."""
    command = [*STEPTAPE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **{"timeout": 100} | options)


class Proxy:
    """Steptape on a free port, with every built-in upstream pointed at `provider`.

    `config` is steptape.toml, as text or a dict. It runs in a thread, which is quick and shows
    `.services`; with `process=True` it is `steptape serve`, which can be killed.
    A process makes its own store, while a thread starts on a copy of an empty one.
    """

    def __init__(self, folder, provider, config="", *, process=False):
        self.provider = provider
        self.data = folder / "data"
        self.config_file = folder / "steptape.toml"
        self.log_file = folder / "serve.log"
        self.process = self.server = None
        self._as_process = process
        self._port = 0
        self._clients = ExitStack()
        folder.mkdir(parents=True, exist_ok=True)
        self._configure(config)
        if not (process or self._is_team or self.data.exists()):
            put_empty_store(self.data)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def agent(self, api="chat", **options):
        """A plain-HTTP agent that calls this proxy: see `Agent` for the options."""
        return Agent(self.url, api, **options)

    def sql(self, query):
        """Rows as dicts. It sees every step that has been recorded."""
        answer = self.api.sql(query)
        return [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]

    def wait_for_rows(self, query, count=1):
        """For what is recorded after the client has gone, or in the background."""
        return wait_for(lambda: rows if len(rows := self.sql(query)) >= count else None)

    def analyse(self):
        """Have problems, prompt versions and cache losses worked out now, and not within seconds."""
        while self.api.call("GET", "/api/problems")["pending_steps"]:
            pass

    def cli(self, command, *arguments, **options):
        """Run `steptape COMMAND --data ... ARGUMENTS`."""
        return steptape(*command.split(), "--data", self.data, *arguments, **options)

    @property
    def services(self):
        return self.server.services

    def start(self):
        from steptape.client.api import ControlClient

        self.url = self._start_process() if self._as_process else self._start_thread()
        self._port = httpx.URL(self.url).port
        self.api = self._clients.enter_context(ControlClient(self.url, self._token))
        http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=NO_CERTIFICATES)
        self.http = self._clients.enter_context(http)

    def stop(self):
        self._clients.close()
        if self.process:
            self.process.terminate()
            self.process.wait(90)
        if self.server:
            self.server.stop()
        self.process = self.server = None

    def kill(self):
        """kill -9, for a proxy that runs as a process."""
        self.process.kill()
        self.stop()

    def restart(self, config=None):
        """Stop if need be, and start on the same port and data, with new settings if they are given."""
        self.stop()
        if config is not None:
            self._configure(config)
        self.start()

    def _configure(self, config):
        from steptape.proxy.relay.upstreams import BUILT_IN_URLS

        values = tomllib.loads(config) if isinstance(config, str) else dict(config)
        given = values.get("upstreams", {})
        values["upstreams"] = {
            name: {"url": self.provider.url} | given.get(name, {}) for name in (*BUILT_IN_URLS, *given)
        }
        admins = [each["token"] for each in values.get("tokens", ()) if each["role"] == "admin"]
        self._token = values.get("token") or next(iter(admins), None)
        self._is_team = "team" in values
        self.config_file.write_text(tomlkit.dumps(values), encoding="utf-8")

    def _start_thread(self):
        from steptape.cli.serving import dashboard
        from steptape.proxy.config import load_settings
        from steptape.proxy.serving.server import Server

        settings = load_settings({"data": self.data, "port": self._port}, self.config_file)
        self.server = Server(settings, dashboard)
        self.server.start()
        return self.server.url

    def _start_process(self):
        from steptape.proxy.serving.address import read_address

        flags = ["--data", self.data, "--config", self.config_file, "--port", str(self._port)]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen([*STEPTAPE, "serve", *flags], stdout=log, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log_file.read_text(encoding="utf-8")
            return read_address(self.data)

        return wait_for(listening, 60).url
