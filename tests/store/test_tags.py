import shutil
from contextlib import closing
from pathlib import Path

import duckdb

from steptape.tracer.records import SessionRecord
from steptape.tracer.store import schema
from steptape.tracer.store.opening import _database
from steptape.tracer.store.reports.sessions import SessionQuery, choices, find_sessions
from steptape.tracer.tapes import dump_tape, load_tape
from tests.support.records import step

RELEASE = Path(__file__).parents[1] / "compat/releases/0.1.0"


def test_a_session_has_the_tags_of_all_its_steps_in_order_of_first_use(store):
    store.append(
        SessionRecord(id="s", created_at=1.0, tags=("run",)),
        step("1", started_at=2.0, tags=("search", "all")),
        step("2", started_at=3.0),
        step("3", started_at=4.0, tags=("all", "review")),
        step("4", "untagged"),
    )
    own, union = [["search", "all"], [], ["all", "review"], []], ["run", "search", "all", "review"]
    assert [tags for (tags,) in store.query("SELECT tags FROM steps ORDER BY id").rows] == own
    assert store.query("SELECT tags FROM sessions ORDER BY id").rows == [[union], [[]]]
    assert choices(store)["tag"] == sorted(union)
    assert [row.id for row in find_sessions(store, SessionQuery(filters={"tag": "search"}))[0]] == ["s"]

    tape = load_tape(dump_tape(store.session("s"), store.steps("s", exchanges=True)))
    store.insert_session([tape.session, *tape.steps])
    assert list(store.session(tape.session.id).tags) == union
    assert [list(found.tags) for found in store.steps(tape.session.id)] == own[:3]


def copy_to_postgresql(folder, url):
    """As version 1 would have stored it."""
    with (
        duckdb.connect(folder / "steptape.duckdb") as source,
        closing(_database(folder, url)) as target,
        target.write() as transaction,
    ):
        transaction.execute("CREATE SCHEMA internal")
        transaction.execute(
            "CREATE TABLE internal.store (id TEXT, version INTEGER, views TEXT, edits BIGINT)"
        )
        transaction.execute(schema.MIGRATIONS[0]["postgresql"])
        for (table,) in source.sql("SELECT table_name FROM duckdb_tables()").fetchall():
            found = source.sql(f"FROM internal.{table}")
            transaction.insert(table, found.columns, found.fetchall())


def test_the_steps_of_an_older_store_get_their_tags(opened, url, tmp_path):
    shutil.unpack_archive(RELEASE / "data.tar.xz", tmp_path, filter="data")
    if url:
        copy_to_postgresql(tmp_path, url)
    store = opened(url, tmp_path)
    tagged = store.query("SELECT session_id, tags FROM steps WHERE 'a' = ANY(tags)").rows
    assert tagged == [["skill", ["a", "b"]]] * len(store.steps("skill"))
    assert store.session("skill").tags == ("a", "b")


def test_an_older_store_that_another_program_wrote_to_takes_new_steps(opened, tmp_path):
    shutil.unpack_archive(RELEASE / "data.tar.xz", tmp_path, filter="data")
    with duckdb.connect(tmp_path / "steptape.duckdb") as file:
        file.execute(
            "INSERT INTO internal.steps SELECT s.* REPLACE ('copies' AS session_id, 'c' || n AS id)"
            " FROM (FROM internal.steps LIMIT 1) s, range(10000) numbers(n)"
        )
    store = opened(folder=tmp_path)
    store.append(step("new", "copies"))
    assert store.query("SELECT count(*) FROM steps WHERE session_id = 'copies'").rows == [[10001]]
