import csv
import json

import duckdb
import pytest

from steptape.tracer.errors import InputError
from steptape.tracer.records import FactRecord, SessionRecord
from steptape.tracer.store import copying
from steptape.tracer.store.migrate import migrate
from steptape.tracer.store.views import PUBLIC_VIEWS
from tests.support.records import alert, approval, call, delivery, exchange, result, rows, step

TEXTS = ["=1+1", " @SUM(A1)", "-2", '天气, "quoted"\r\nline']


@pytest.fixture
def filled(store):
    store.append(SessionRecord(id="s", created_at=1.0, tags=("a", "b")), approval("p"))
    for index, text in enumerate(TEXTS):
        content = {"calls": (call(),), "results": (result(str(index)),), "exchange": exchange(text.encode())}
        store.append(step(str(index), text=text, step_index=index, cost_usd=-0.5, skill="pdf", **content))
    store.append(alert("x"), delivery("x", "pending"), FactRecord(key="k", session_id=None, value=b"v"))
    return store


def contents(store):
    views = [sorted(store.query(f"SELECT * FROM {view}").rows, key=str) for view in PUBLIC_VIEWS]
    return views, store.steps("s", exchanges=True), store.facts("k"), store.undelivered_alerts()


def test_exports(filled, tmp_path):
    for file_format in ("csv", "jsonl", "parquet"):
        for view in ("steps", "sessions"):
            filled.export_view(view, tmp_path / f"it's {view}.{file_format}", file_format)
    with (tmp_path / "it's steps.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = sorted((row["id"], row["text"], row["cost_usd"]) for row in csv.DictReader(file))
    assert [cell[1:] for cell in cells] == [(t, "-0.5") for t in ("'=1+1", "' @SUM(A1)", "'-2", TEXTS[3])]
    assert [json.loads((tmp_path / "it's sessions.jsonl").read_text())] == rows(
        filled, "SELECT * FROM sessions"
    )
    with duckdb.connect() as reader:
        steps, sessions = (
            reader.read_parquet(str(tmp_path / f"it's {v}.parquet")) for v in ("steps", "sessions")
        )
        assert steps.order("id").select("text").fetchall() == [(text,) for text in TEXTS]
        assert sessions.select("tags, steps, year(started_at) > 2000").fetchall() == [(["a", "b"], 4, True)]


def test_an_empty_view_exports_and_mistakes_are_named(store, tmp_path):
    store.export_view("alerts", tmp_path / "alerts.parquet", "parquet")
    with duckdb.connect() as reader:
        assert reader.read_parquet(str(tmp_path / "alerts.parquet")).columns[:2] == ["id", "created_at"]
    with pytest.raises(InputError, match="Did you mean steps"):
        store.export_view("step", tmp_path / "x.csv", "csv")
    with pytest.raises(InputError, match="Cannot write"):
        store.export_view("steps", tmp_path / "missing" / "x.csv", "csv")


def test_a_backup_opens_as_a_data_folder(filled, opened, tmp_path):
    filled.backup(tmp_path / "backup")
    assert contents(opened(folder=tmp_path / "backup")) == contents(filled)
    with pytest.raises(InputError, match="not empty"):
        filled.backup(tmp_path / "backup")


def test_a_migration_resumes_and_doubles_nothing(filled, opened, postgres, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(copying, "STEPS_PER_COMMIT", 3)
    target, seen = opened(postgres.new_database()), []
    with pytest.raises(KeyboardInterrupt):
        migrate(filled, target, interrupt)
    assert len(target.steps("s")) == 3
    for _ in range(2):
        migrate(filled, target, lambda *figures: seen.append(figures))
        assert contents(target) == contents(filled)
    assert seen == [(4, 4), (4, 4)]
    with pytest.raises(InputError, match="same store"):
        migrate(filled, filled, interrupt)
