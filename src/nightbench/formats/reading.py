"""Recognises result files by their content, and loads them into DuckDB with the store's columns."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import duckdb

from nightbench.errors import InputError
from nightbench.formats import (
    dynamo,
    google_benchmark,
    liger,
    optimum_benchmark,
    plain,
    pytest_benchmark,
    pytorch_v3,
    torchbench,
    xla,
    xla_analyser,
)
from nightbench.formats.batch import Batch, FileSummary, ImportedRun
from nightbench.formats.rows import Row, Supplied
from nightbench.formats.source import Source
from nightbench.records import Case


class Reader(Protocol):
    """A module that reads one format."""

    NAME: str

    def recognises(self, keys: Collection[str], /) -> bool:
        """Given a table's columns, or the keys of the first JSON record."""

    def read(self, source: Source, /) -> Iterator[Row]: ...


JSON_READERS: list[Reader] = [xla, pytorch_v3, pytest_benchmark, google_benchmark, torchbench, optimum_benchmark]
CSV_READERS: list[Reader] = [xla_analyser, liger, dynamo]
TABLE = "read_rows"
_MOST_ERRORS = 10
_NOTHING = Supplied()


def read_files(
    connection: duckdb.DuckDBPyConnection, paths: Sequence[Path | str], supplied: Supplied = _NOTHING
) -> str:
    """Load the files, and return the name of a view with one row for each run, case and metric."""
    read_batch(connection, paths, supplied)
    return TABLE


def read_batch(
    connection: duckdb.DuckDBPyConnection,
    paths: Sequence[Path | str],
    supplied: Supplied,
    *,
    identify: Callable[[ImportedRun], tuple[str, ImportedRun]] = lambda run: (run.id, run),
) -> Batch:
    """Make the view TABLE. `identify` gives each run its id, and may match it with one that is already stored."""
    with tempfile.TemporaryDirectory(prefix="nightbench-") as scratch:
        batch = Batch(connection, supplied, Path(scratch))
        errors: list[str] = []
        for path in dict.fromkeys(map(Path, paths)):
            source = Source(path, supplied)
            try:
                with source.explaining():
                    _read_file(source, batch)
            except InputError as error:
                errors.append(str(error))
                if len(errors) == _MOST_ERRORS:
                    break
        if errors:
            raise InputError("\n".join(errors))
        batch.flush()
        _load_runs(batch, identify)
    _merge_repeats(batch)
    connection.execute(f"""
        CREATE OR REPLACE TEMP VIEW {TABLE} AS
        SELECT run_id, timestamp, 'import' AS origin, label, commit, branch, suite, benchmark, params, hardware, device,
            coalesce(status, 'ok') AS status, reason, metric, value, unit, better, context, samples, warmup
        FROM read_points JOIN read_runs USING (run) JOIN read_series USING (series)
    """)
    return batch


def _read_file(source: Source, batch: Batch) -> None:
    source.check_size()
    reader = _reader(source)
    batch.files.append(FileSummary(source.path, reader.NAME if reader else plain.NAME))
    if reader:
        for row in reader.read(source):
            batch.add(source, row)
        if not source.is_json:
            batch.files[-1].rows = sum(1 for _ in source.cells())
    else:
        plain.load(source, batch)
    if not batch.files[-1].rows:
        source.place = None
        raise ValueError("it holds no results.")


def _reader(source: Source) -> Reader | None:
    """None stands for the plain CSV."""
    if source.is_json:
        keys = next(source.each(source.records), None)
        if keys is None:
            raise ValueError("it holds no results.")
        found = (reader for reader in JSON_READERS if reader.recognises(keys))
    elif source.find_header(plain.recognises):
        return None
    else:
        found = (reader for reader in CSV_READERS if source.find_header(reader.recognises))
    if reader := next(found, None):
        return reader
    if not source.head.strip():
        raise ValueError("it is empty.")
    source.place = source.place or 1
    known = ", ".join(reader.NAME for reader in (*JSON_READERS, *CSV_READERS))
    raise ValueError(
        f"the format is not recognised. A plain CSV has the header timestamp,benchmark,value,unit. The others: {known}."
    )


def _load_runs(batch: Batch, identify: Callable[[ImportedRun], tuple[str, ImportedRun]]) -> None:
    rows: dict[str, dict[str, object]] = {}
    for read, number in batch.runs.items():
        run_id, run = identify(read)
        first = rows.get(run_id, {}).get("run", number)
        rows[run_id] = run._asdict() | {"run": first, "run_id": run_id}
        if first != number:  # as for two copies of a file without a date
            batch.connection.execute(f"UPDATE read_points SET run = {first} WHERE run = {number}")
    columns = {"run": "INTEGER", "timestamp": "TIMESTAMPTZ"}
    batch.load("read_runs", columns | dict.fromkeys(("run_id", "label", "commit", "branch"), "VARCHAR"), rows.values())


def _merge_repeats(batch: Batch) -> None:
    """Repeats within a file are samples of one measurement, unless one was incorrect. Overlapping files must agree."""
    execute = batch.connection.execute
    if not execute("SELECT count(*) - count(DISTINCT run::BIGINT << 32 | series) FROM read_points").fetchall()[0][0]:
        return
    execute("""
        CREATE OR REPLACE TEMP TABLE repeated AS SELECT run, series FROM read_points GROUP BY ALL HAVING count(*) > 1;
        DELETE FROM read_points WHERE status IS DISTINCT FROM 'incorrect'
            AND (file, run, series) IN (SELECT (file, run, series) FROM read_points WHERE status = 'incorrect');
        CREATE OR REPLACE TEMP TABLE merged AS
        SELECT file, run, series, median(value) AS value,
            CASE WHEN count(value) = 0 THEN last(status ORDER BY position) END AS status,
            CASE WHEN count(value) = 0 THEN last(reason ORDER BY position)
                WHEN count(status) > 0 THEN count(status) || ' of ' || count(*) || ' repeats failed' END AS reason,
            last(context ORDER BY position) AS context,
            CASE WHEN count(value) = 1 THEN any_value(samples)
                ELSE flatten(list(coalesce(samples, [value]) ORDER BY position) FILTER (value IS NOT NULL))
            END AS samples,
            flatten(list(warmup ORDER BY position)) AS warmup
        FROM (SELECT *, rowid AS position FROM read_points) SEMI JOIN repeated USING (run, series) GROUP BY ALL;
        DELETE FROM read_points WHERE (run, series) IN (SELECT (run, series) FROM repeated);
        INSERT INTO read_points BY NAME SELECT DISTINCT ON (run, series) * FROM merged ORDER BY run, series, file;
    """)
    disagreement = execute("""
        SELECT one.file, other.file, suite, benchmark, params, metric, strftime(timestamp, '%Y-%m-%d %H:%M:%S')
        FROM read_points AS one JOIN merged AS other USING (run, series)
        JOIN read_series USING (series) JOIN read_runs USING (run)
        WHERE one.value IS DISTINCT FROM other.value LIMIT 1
    """).fetchall()
    for one, other, suite, benchmark, params, metric, time in disagreement:
        raise InputError(
            f"{batch.files[one].path} and {batch.files[other].path} give different values for {metric} of "
            f"{Case.decode(suite, benchmark, params).name} at {time}. Import them one by one, each with the --label, "
            "--hardware or --param that tells it apart."
        )
