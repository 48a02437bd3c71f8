import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

from spanjudge_storage import schema
from spanjudge_storage.errors import SpanjudgeError, TooLarge
from spanjudge_storage.marks import mark, moved
from spanjudge_storage.store import Store, StoreSettings
from spanjudge_storage.tables import Change

FIXED = {
    "spans": "trace_id span_id parent_span_id name service started_at ended_at attributes",
    "interactions": "interaction_id trace_id session_id service agent started_at ended_at input output model_calls"
    " tool_calls input_tokens output_tokens complete",
    "tool_calls": "interaction_id position name arguments result failed agent span_id",
    "plan_steps": "interaction_id revision position text source",
    "scores": "interaction_id span_id session_id evaluator version outcome score reason evidence",
}


@pytest.fixture(scope="module")
def store():
    with Store(settings=StoreSettings(query_seconds=1, memory_mb=128)) as opened:
        yield opened


@pytest.fixture
def file(tmp_path):
    Store(tmp_path / "store.duckdb").close()
    return tmp_path / "store.duckdb"


def test_plain_duckdb_reads_every_table_and_every_column_has_a_comment(file):
    with duckdb.connect(file, read_only=True) as plain:
        public = "FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal"
        assert plain.sql(f"SELECT table_name, column_name {public} AND comment IS NULL").fetchall() == []
        tables = {name: plain.sql(f"FROM {name}") for (name,) in plain.sql("SHOW TABLES").fetchall()}
        assert all(table.fetchall() == [] for table in tables.values())
        assert all(set(columns.split()) <= set(tables[name].columns) for name, columns in FIXED.items())


def test_a_newer_store_is_refused_untouched(file):
    with duckdb.connect(file) as plain:
        plain.execute("PRAGMA disable_checkpoint_on_shutdown; UPDATE internal.marks SET value = 99")
    before = {each.name: each.read_bytes() for each in file.parent.iterdir()}
    with pytest.raises(SpanjudgeError, match="has format 99"):
        Store(file)
    assert {each.name: each.read_bytes() for each in file.parent.iterdir()} == before


def test_other_files_are_refused_untouched(tmp_path):
    with duckdb.connect(tmp_path / "theirs.duckdb") as plain:
        plain.execute("CREATE TABLE mine AS SELECT 1")
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    for name, cause in (("theirs.duckdb", "not a spanjudge store"), ("notes.csv", "cannot open the store")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SpanjudgeError, match=cause):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("works", [True, False])
def test_a_migration_runs_whole_or_not_at_all(file, tmp_path, monkeypatch, works):
    released = len(schema.migrations())
    with Store(file) as old:
        old.write(moved("kept", 7))
    later = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations") / "9999"
    later.mkdir()
    (later / "10_more.sql").write_text(
        "UPDATE internal.marks SET value = 8 WHERE name = 'kept';" + "nonsense" * (not works)
    )
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", later.parent)
        if works:
            with Store(file) as new:
                assert (mark(new, "format"), mark(new, "kept")) == (released + 1, 8)
            return
        with pytest.raises(SpanjudgeError, match="cannot open the store"):
            Store(file)
    with Store(file) as same:
        assert (mark(same, "format"), mark(same, "kept")) == (released, 7)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM internal.marks",
        "WITH gone AS (DELETE FROM internal.marks RETURNING *) FROM gone",
        "SELECT 1; DELETE FROM internal.marks",
        "COPY (SELECT 1) TO 'out.csv'",
        "ATTACH 'other.duckdb'",
        "SET memory_limit = '1TB'",
        "INSTALL httpfs",
        "FROM read_text('secret.csv')",
        "FROM 'secret.csv'",
        "FROM query('FROM enable_logging()')",
        "SELECT (SELECT count(*) FROM checkpoint())",
        "DESCRIBE FROM read_csv('secret.csv')",
        "",
    ],
)
def test_the_fence_lets_only_one_harmless_select_through(store, tmp_path, query):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    with pytest.raises(SpanjudgeError):
        store.query(query)
    assert mark(store, "format")
    assert [each.name for each in tmp_path.iterdir()] == ["secret.csv"]


@pytest.mark.parametrize("query", ["SELECT 'DROP TABLE x; --';", "SHOW TABLES", "DESCRIBE spans", "FROM range(2)"])
def test_the_fence_goes_by_the_parse_and_not_by_words(store, query):
    assert len(store.query(query))


def test_time_and_memory_are_limited_and_the_store_goes_on(store):
    with pytest.raises(SpanjudgeError, match="stopped after 1 s"):
        store.query("SELECT count(*) FROM range(10_000_000_000_000)")
    with pytest.raises(SpanjudgeError, match=r"Out of Memory|stopped after"):
        store.query("SELECT list(range) FROM range(1_000_000_000)")
    with pytest.raises(TooLarge, match="larger than 128 MB"), Store(settings=StoreSettings(memory_mb=128)) as patient:
        patient.query("SELECT repeat('x', 1000) FROM range(1_000_000)")
    assert mark(store, "format")


def test_stopping_a_slow_query_leaves_the_others_running(store):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(store.query, "SELECT count(*) FROM range(10_000_000_000_000)")
        while not slow.done():
            assert store.query("SELECT count(*) FROM range(1_000_000)")[0].to_pylist() == [1_000_000]
    assert "stopped after 1 s" in str(slow.exception())


def test_changes_are_committed_together_or_not_at_all(store):
    with pytest.raises(duckdb.Error):
        store.write(moved("half", 1), Change("marks", pa.table({"unknown": [1]})))
    assert mark(store, "half") == 0
