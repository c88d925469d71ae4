import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import nightbench as api
from nightbench.errors import StoreError
from nightbench.paths import cache_folder
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.store import Store, index
from nightbench.store.index_file import IndexFile
from support import nightbench, sql, wait_until


def result(name="matmul", value=1.0, **fields):
    metrics = [Metric("latency", value, "s", "lower", [value, value], [9.0])] if value else []
    defaults = {"hardware": "H100", "status": "ok" if value else "failed", "measured_at": now()}
    return Result(case=Case("suite", name, {"size": 2}), metrics=metrics, **defaults | fields)


def rows(store, query="SELECT benchmark, value FROM results ORDER BY ALL"):
    with store.connect(samples=True) as connection:
        return connection.execute(query).fetchall()


def files(store, folder):
    return sorted(Path(store.location, folder).rglob("*.parquet"))


@pytest.fixture
def settling(monkeypatch):
    """Each run that has ended moves to the index's large file at once."""
    monkeypatch.setattr(index, "MOST_RECENT_BYTES", 0)


@pytest.fixture(params=["odd [folder]'s*", "memory://"])
def any_store(request, tmp_path):
    return Store(request.param + tmp_path.name)


def test_records_come_back_as_written_before_and_after_sealing(any_store):
    run = Run.begin("run", label="v1", commit="abc")
    written = [result(context={"threads": 2}), result("broken", None, reason="why", log="tail")]
    note = Note("lock", "main", {"id": "x"})
    any_store.add(run, note)
    for one in written:
        any_store.add(run, one)
    for _ in range(2):
        stored = any_store.read_run(run.id)
        assert (stored.run, stored.results, stored.notes) == (run, written, [note])
        assert rows(any_store) == [("broken", None), ("matmul", 1.0)]
        assert rows(any_store, "SELECT samples, warmup FROM samples") == [([1.0, 1.0], [9.0])]
        assert rows(any_store, "SELECT run_id, label, commit FROM runs") == [(run.id, "v1", "abc")]
        any_store.seal(run.id)


def test_a_sealed_run_is_one_file(store):
    run = Run.begin("run")
    for name in "abc":
        store.add(run, result(name))
    store.seal(run.id)
    assert (len(files(store, "open")), len(files(store, "sealed"))) == (0, 1)


def test_results_hold_only_the_last_tracking_attempt(store):
    run = Run.begin("run")
    store.add(run, replace(result(), metrics=[Metric("latency", 1.0, "s"), Metric("peak_memory", 5.0, "B")]))
    store.seal(run.id)
    assert len(rows(store)) == 2
    store.add(run, result(value=2.0, attempt=2), result(value=3.0, purpose="confirmation", side="A", attempt=3))
    assert rows(store) == [("matmul", 2.0)]
    assert len(rows(store, "FROM measurements")) == 4


def test_a_case_that_two_workers_measured_counts_once(store):
    run = Run.begin("run")
    store.add(run, result(value=1.0))
    store.add(run, result(value=2.0))
    assert rows(store) == [("matmul", 2.0)]


def test_a_seal_that_died_before_tidying_duplicates_nothing(store, tmp_path):
    run = Run.begin("run")
    store.add(run, result("a"))
    shutil.copytree(Path(store.location, "open"), tmp_path / "copy")
    store.seal(run.id)
    shutil.copytree(tmp_path / "copy", Path(store.location, "open"), dirs_exist_ok=True)
    store.add(run, result("b"))
    for _ in range(2):
        assert rows(store) == [("a", 1.0), ("b", 1.0)]
        assert len(store.read_run(run.id).results) == 2
        store.seal(run.id)


WRITER = """
import sys
from nightbench.records import *
from nightbench.store import Store
store, run = Store(sys.argv[1]), Run.begin("run")
samples = [float(number) for number in range(int(sys.argv[3]))]
for index in range(int(sys.argv[2])):
    metrics = [Metric("latency", 1.0, "s", samples=samples)]
    store.add(run, Result(case=Case("s", str(index)), hardware="h", status="ok", metrics=metrics))
    print(index, flush=True)
    if index % 5 == 4:
        store.seal(run.id)
"""


def test_sigkill_during_a_write_loses_no_finished_case(store):
    command = [sys.executable, "-c", WRITER, store.location, "1000", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()

        def frozen_in_mid_write():
            writer.send_signal(signal.SIGSTOP)
            return list(Path(store.location).rglob("*.tmp")) or writer.send_signal(signal.SIGCONT)

        wait_until(frozen_in_mid_write)
        writer.kill()
        finished = 1 + len(writer.stdout.readlines())
    assert finished <= len(rows(store)) <= finished + 1


def test_readers_see_a_growing_history_while_others_write_and_seal(store, settling):
    command = [sys.executable, "-c", WRITER, store.location, "60", "10"]
    writers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]

    def watch(_):
        counts = []
        while any(writer.poll() is None for writer in writers):
            with store.connect() as connection:
                query = "SELECT count(*), count(DISTINCT (run_id, benchmark)) FROM results"
                total, distinct = connection.execute(query).fetchone()
            assert total == distinct
            counts.append(total)
        return counts

    with store.connect(), ThreadPoolExecutor() as pool:
        assert all(counts == sorted(counts) for counts in pool.map(watch, range(2)))
    assert len(rows(store)) == 120


def test_the_cache_follows_the_files_and_can_be_damaged(store):
    for name in "ab":
        run = Run.begin("run")
        store.add(run, result(name))
        store.seal(run.id)
    assert len(rows(store)) == 2
    files(store, "sealed")[0].unlink()
    assert len(rows(store)) == 1
    next(cache_folder("stores").rglob("index*")).write_text("junk")
    assert len(rows(store)) == 1


def test_the_cache_reads_only_what_is_new(store):
    old = Run.begin("run")
    store.add(old, result("old"))
    store.seal(old.id)
    rows(store)
    files(store, "sealed")[0].write_text("would fail if it were read again")
    store.add(Run.begin("run"), result("new"))
    with store.connect() as connection:
        assert connection.execute("SELECT count(*) FROM results").fetchone() == (2,)


def test_a_new_record_leaves_the_settled_index_alone(store, monkeypatch):
    old = Run.begin("run")
    store.add(old, result("old"))
    store.seal(old.id)
    with monkeypatch.context() as patch:
        patch.setattr(index, "MOST_RECENT_BYTES", 0)
        rows(store)
    (settled,) = store.cache().glob("*settled*")
    written = settled.stat().st_mtime_ns
    store.add(Run.begin("run"), result("new"))
    assert rows(store) == [("new", 1.0), ("old", 1.0)]
    assert settled.stat().st_mtime_ns == written
    store.add(old, result("old", 2.0, attempt=2))
    assert rows(store) == [("new", 1.0), ("old", 2.0)]


STEPS = st.tuples(st.sampled_from(["add", "import", "seal", "delete"]), st.sampled_from("ab"), st.booleans())


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, min_size=5, max_size=5))
@example([("import", "a", True), ("add", "a", False), ("seal", "a", False), ("add", "b", True), ("delete", "a", False)])
def test_an_index_that_grew_step_by_step_equals_a_new_one(tmp_path_factory, monkeypatch, steps):
    store, started = Store(tmp_path_factory.mktemp("store")), now()
    everything = "FROM measurements UNION ALL BY NAME FROM runs ORDER BY ALL"
    for attempt, (action, name, settle) in enumerate(steps, 1):
        monkeypatch.setattr(index, "MOST_RECENT_BYTES", 0 if settle else 1 << 30)
        if action == "add":
            store.add(Run(id=name, timestamp=started, origin="run"), result(attempt=attempt))
        elif action == "import":
            case = "'suite' AS suite, 'matmul' AS benchmark, '{\"size\":2}' AS params, 'H100' AS hardware"
            store.add_query(duckdb.connect(), f"SELECT unnest(['a', 'b']) AS run_id, {case}, {attempt} AS attempt")
        elif action == "seal":
            store.seal(name)
        elif sealed := files(store, "sealed"):
            sealed[0].unlink()
        grown = rows(store, everything)
    index.discard(store.cache())
    assert grown == rows(store, everything)


def test_an_index_that_is_damaged_inside_is_made_again(store, monkeypatch):
    store.add(Run.begin("run"), result("a"))
    rows(store)
    store.add(Run.begin("run"), result("b"))
    cover = IndexFile.cover

    def unless_old(self, names):
        if self.files:
            raise duckdb.IOException("Corrupt database file")
        cover(self, names)

    monkeypatch.setattr(IndexFile, "cover", unless_old)
    assert len(rows(store)) == 2


def test_samples_can_be_read_after_their_run_was_sealed(store):
    run = Run.begin("run")
    store.add(run, result())
    with store.connect(samples=True) as connection:
        store.seal(run.id)
        for view in ("samples", index.samples_of(connection, [run.id])):
            assert connection.execute(f"SELECT samples FROM {view}").fetchall() == [([1.0, 1.0],)]


def test_a_damaged_file_is_named(store):
    store.add(Run.begin("run"), result())
    (file,) = files(store, "open")
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(StoreError, match=f"{file.name} is damaged"):
        rows(store)


def test_a_newer_format_is_refused(store):
    store.add(Run.begin("run"), result())
    (file,) = files(store, "open")
    pq.write_table(pq.read_table(file).set_column(0, "format", pa.array([2], pa.int32())), file)
    with pytest.raises(StoreError, match="Upgrade nightbench"):
        rows(store)


def test_sql_and_python_read_the_same_rows(store):
    run = Run.begin("run")
    store.add(run, result("=cmd()"))
    assert sql("SELECT timestamp, value FROM results") == [{"timestamp": run.timestamp.isoformat(), "value": 1.0}]
    assert api.results().value.tolist() == [1.0]
    assert len(api.query("FROM results WHERE benchmark = ?", ["=cmd()"])) == 1
    assert nightbench("sql", "SELECT benchmark FROM results", "--format", "csv").stdout == "benchmark\n'=cmd()\n"


@pytest.mark.parametrize(
    "query",
    [
        "DROP VIEW results",
        "COPY results TO 'x.csv'",
        "SELECT 1; SELECT 2",
        "SELEC",
        "COPY (PIVOT runs ON label) TO 'x.csv'",
    ],
)
def test_sql_refuses_anything_but_one_query(query):
    nightbench("sql", query, code=2)
    assert list(Path().iterdir()) == []


def test_json_never_drops_a_column():
    assert "named 'x'" in nightbench("sql", "SELECT 1 AS x, 2 AS x", "--format", "json", code=2).stderr


def test_sql_can_pivot(store):
    store.add(Run.begin("run"), result())
    assert sql("PIVOT results ON metric USING first(value) GROUP BY benchmark") == [
        {"benchmark": "matmul", "latency": 1.0}
    ]
