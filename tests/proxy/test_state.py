"""Stops and spend outlive a restart, whatever else is slow or broken."""

import contextlib
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support import APIS, STEPTAPE, Agent, Raw, Say, Tokens, free_port, steptape, wait_for
from tests.support.blocked import SESSION, blocked_agents, statuses


def test_alerts_that_hang_do_not_lift_a_stop(start_proxy):
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        target = f"json://127.0.0.1:{silent.getsockname()[1]}"
        proxy = start_proxy({"max_steps": 2, "alerts": {"notify": [target]}})
        agents = blocked_agents(proxy)
        proxy.restart()
        for number in range(18):
            session = proxy.api.start_session(limits={"max_steps": 0})
            assert proxy.agent(headers={SESSION: session}).ask(f"Alert {number}").status == 402
        silent.settimeout(60)
        with silent.accept()[0]:
            assert statuses(agents) == [402] * 4
            assert proxy.agent(headers={SESSION: "new"}).ask("Hi.").status == 200
    assert statuses(agents) == [402] * 4
    assert "reading the store" not in proxy.api.health()["faults"]


def test_six_exports_at_once_do_not_lift_a_stop(start_proxy):
    proxy = start_proxy("max_steps = 2")
    agents, large = blocked_agents(proxy), proxy.api.start_session()
    proxy.api.set_limits(large, {"max_steps": 100})
    agent = proxy.agent(headers={SESSION: large})
    for number in range(20):
        assert agent.ask(f"Page {number}: " + " ".join(map(str, range(number, 10_000)))).status == 200
    proxy.restart()
    with ThreadPoolExecutor(6) as pool:
        exports = [pool.submit(proxy.api.export_tape, large) for _ in range(6)]
        assert statuses(agents) == [402] * 4
        assert len({export.result() for export in exports}) == 1
    assert statuses(agents) == [402] * 4


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_names_a_deployment_has_one_price(start_proxy, provider, api):
    model = {"anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}.get(api, "gpt-4o")

    def as_a_deployment(asked):
        reply = provider.render(asked, Say("Hi.", usage=Tokens(100, 400_000)))
        return Raw([b"".join(reply.chunks).replace(model.encode(), b"prod-eu-1")])

    provider.script = as_a_deployment
    proxy = start_proxy({"budgets": [{"per": "all", "window": "month", "max_cost_usd": 1}]})
    assert proxy.agent(api, model=model).ask("Write much.").status == 200
    [step] = proxy.sql("SELECT model, cost_usd FROM steps")
    assert (step["model"], step["cost_usd"] > 1) == ("prod-eu-1", True)
    for _ in range(2):
        assert proxy.api.budgets()[0]["spent"]["cost_usd"] == pytest.approx(step["cost_usd"])
        assert proxy.agent(api, model=model).ask("More.").status == 402
        proxy.restart()


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to give another process room")
@pytest.mark.parametrize("has_data", [False, True])
def test_a_start_on_a_full_disk_relays_and_says_that_it_cannot_record(proxy, has_data):
    stopped = proxy.agent(headers={SESSION: "stopped"})
    proxy.api.stop_session(stopped.ask("Before.").session)
    proxy.stop()
    data, port = proxy.data if has_data else proxy.data.with_name("new"), free_port()
    stopped.url = url = f"http://127.0.0.1:{port}"

    def health():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz", trust_env=False).json()

    command = [*STEPTAPE, "serve", "--data", data, "--config", proxy.config_file, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=fill_the_disk) as server:
        try:
            assert "cannot write" in wait_for(health, 60)["problem"]
            assert [Agent(base).ask("Full.").status for base in (url, f"{url}/s/pinned")] == [200, 200]
            assert stopped.ask("Again.").status == (402 if has_data else 200)
            psutil.Process(server.pid).rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
            wait_for(lambda: not health()["problem"])
            assert Agent(url).ask("With room.").status == 200
            assert "With room." in steptape("sql", "--data", data, "SELECT query FROM steps").stdout
        finally:
            server.terminate()
            log = server.communicate(timeout=90)[1]
    assert "Records are being dropped" in log and "Traceback" not in log


def test_run_on_a_full_disk_says_why_it_cannot(tmp_path):
    done = steptape("run", "--data", tmp_path / "data", "--", "true", preexec_fn=fill_the_disk)
    assert done.returncode == 2 and "File too large" in done.stderr and "Traceback" not in done.stderr
