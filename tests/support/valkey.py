"""Real Valkey servers on loopback: one, or a cluster of three."""

import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import valkey

from tests.support.proxy import free_port
from tests.support.waiting import wait_for

PASSWORD = "valkey-password"
SLOTS = 16384


class Valkey:
    """It saves its data only when told to."""

    def __init__(self, folder, *flags):
        if not shutil.which("valkey-server"):
            pytest.skip("valkey-server is not on PATH")
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"valkey://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = valkey.Valkey.from_url(self.url)
        self._folder, self._flags = folder, flags
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD, "--save", ""]
        command = ["valkey-server", *flags, "--logfile", "valkey.log", *self._flags]
        self._process = subprocess.Popen(command, cwd=self._folder)
        wait_for(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def flush(self):
        self.client.flushall()

    @contextmanager
    def stopped(self, *, keep_data):
        if keep_data:
            self.client.save()
        self.kill()
        try:
            yield
        finally:
            self.start()
            (self._folder / "dump.rdb").unlink(missing_ok=True)

    @contextmanager
    def hung(self):
        """It takes connections and commands, and carries them out when the block ends."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "valkey.log").read_text()
        try:
            return self.client.ping()
        except valkey.ConnectionError:
            return False


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self._running = ExitStack()
        with self._running as running:
            buses = [free_port() for _ in range(3)]
            self.nodes = [running.enter_context(self._node(bus)) for bus in buses]
            for number, (node, bus) in enumerate(zip(self.nodes, buses, strict=True)):
                first, last = SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
                self.nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            wait_for(self.is_up)
            self._running = running.pop_all()
        self.url = self.nodes[0].url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._running.close()

    def flush(self):
        for node in self.nodes:
            node.flush()

    def add_replica(self, primary):
        replica, bus = (
            self._running.enter_context(self._node(free_port())),
            primary.client.config_get("cluster-port"),
        )
        replica.client.execute_command("CLUSTER", "MEET", "127.0.0.1", primary.port, bus["cluster-port"])
        name = primary.client.execute_command("CLUSTER", "MYID")
        wait_for(lambda: name in replica.client.execute_command("CLUSTER", "NODES"))
        replica.client.config_set("primaryauth", PASSWORD)
        primary.client.config_set("repl-diskless-sync-delay", 0)
        replica.client.execute_command("CLUSTER", "REPLICATE", name)
        wait_for(lambda: replica.client.info("replication").get("master_link_status") == "up")
        return replica

    def is_up(self):
        return all(
            b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO") for node in self.nodes
        )

    def _node(self, bus):
        return Valkey(self._folder / str(bus), "--cluster-enabled", "yes", "--cluster-port", str(bus))
