"""Who can read the data folder, what leaves it, and copies of it."""

import os
import secrets
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.privacy.traces import bytes_in, everything_in, files_in
from tests.support import Call, Provider, Raw, Say, wait_for, weather

DENY = {"default": "deny"}


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_only_its_owner_can_read_the_data_folder_or_a_backup(start_proxy, tmp_path):
    before = os.umask(0)
    try:
        (tmp_path / "proxy-0" / "data").mkdir(parents=True)
        proxy = start_proxy(process=True)
        proxy.api.delete_session(proxy.agent().ask("Deleting may write the file anew.").session)
        proxy.agent().ask("Hello.")
        assert proxy.cli("backup", tmp_path / "backup").returncode == 0
    finally:
        os.umask(before)
    for folder in (proxy.data, tmp_path / "backup"):
        found = modes(folder)
        assert (found[folder.name], found["steptape.duckdb"]) == (0o700, 0o600)


@pytest.mark.parametrize("way", ["delete", "retention_days"])
def test_a_session_goes_with_its_journal_and_its_queued_alerts(start_proxy, provider, way):
    with Provider(lambda asked: Raw([b"{}"], status=500)) as hook:
        config = {"tools": DENY, "alerts": {"webhooks": [hook.url]}}
        proxy = start_proxy(config, process=True)
        provider.queue(Say("doomed-reply", [Call("doomed_tool", {"note": "doomed-argument"})]))
        session = proxy.agent(headers={"x-steptape-user": "doomed-user"}).ask("doomed-question").session
        proxy.kill()
        assert b"doomed" in bytes_in(proxy.data)
        if way == "delete":
            proxy.restart()
            proxy.api.delete_session(session)
        else:
            proxy.restart(config | {"retention_days": 1e-9})
            wait_for(lambda: not proxy.sql("SELECT id FROM sessions"))
        proxy.restart(config)
        proxy.agent().ask("spared-question")
        assert (len(proxy.sql("SELECT id FROM sessions")), proxy.sql("SELECT id FROM alerts")) == (1, [])
        proxy.stop()
    kept = everything_in(proxy.data)
    assert [text for text in ("spared", "doomed") if text.encode() in kept] == ["spared"]


def test_retention_spares_a_session_that_is_recent(start_proxy):
    proxy = start_proxy()
    proxy.agent().ask("Today.")
    proxy.restart("retention_days = 1")
    proxy.restart()
    assert proxy.sql("SELECT query FROM sessions") == [{"query": "Today."}]


def test_the_space_of_deleted_sessions_is_used_again(proxy):
    def size():
        return sum(path.stat().st_size for path in files_in(proxy.data))

    for _ in range(3):
        session = proxy.agent().ask(secrets.token_urlsafe(3 * 2**20)).session
        proxy.restart()
        full = size()
        proxy.api.delete_session(session)
        assert size() < full - 3 * 2**20
    assert size() < 3 * 2**20


def test_a_backup_made_under_traffic_is_whole(start_proxy, provider, tmp_path):
    proxy, done, finished = start_proxy(), threading.Event(), []
    provider.script = weather.SCRIPT

    def keep_running():
        while not done.wait(0.05) and len(finished) < 300:
            answer = proxy.agent(tools=[weather.get_weather]).run(weather.QUERY)
            assert answer.text == weather.ANSWER
            finished.append(answer.session)

    with ThreadPoolExecutor() as pool:
        traffic = pool.submit(keep_running)
        before = list(wait_for(lambda: finished))
        backup = proxy.cli("backup", tmp_path / "proxy-1" / "data")
        done.set()
        traffic.result(30)
    assert backup.returncode == 0, backup.stderr
    copy = start_proxy()
    sessions = {row["id"]: (row["steps"], row["tool_calls"]) for row in copy.sql("SELECT * FROM sessions")}
    assert set(sessions.values()) <= {(0, 0), (1, 2), (2, 3), (3, 3)}
    assert {sessions[session] for session in before} == {(3, 3)}
    assert copy.api.export_tape(before[0]) == proxy.api.export_tape(before[0])
