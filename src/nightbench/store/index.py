"""A DuckDB file that indexes a store's records, without their samples. It is a cache, and can be deleted.

DuckDB lets a writer lock out every reader, so an index is never changed in place: a copy is brought up to date
and then takes its name. Only the runs whose files have changed are read.
"""

import secrets
import shutil
import time
from contextlib import suppress
from importlib.resources import files as resources
from pathlib import Path

import duckdb

from nightbench.store.files import Folder
from nightbench.store.schema import (
    COLUMNS,
    FORMAT,
    MEASUREMENT,
    MEASUREMENT_COLUMNS,
    NOTE_COLUMNS,
    RUN_COLUMNS,
    quoted,
)

_LAYOUT = 1  # raise this when the tables change
_ABANDONED_SECONDS = 30 * 86400
_CASE = "run_id, suite, benchmark, params, hardware, worker"
_RECENCY = "(attempt, coalesce(measured_at, timestamp))"


def _names(*groups: dict[str, str]) -> str:
    return ", ".join(f'"{name}"' for group in groups for name in group)


def _declared(*groups: dict[str, str]) -> str:
    return ", ".join(f'"{name}" {kind}' for group in groups for name, kind in group.items())


def _listed(values: list[str] | list[Path]) -> str:
    return f"[{', '.join(quoted(str(value)) for value in values)}]::VARCHAR[]"


def _scan(paths: list[Path]) -> str:
    if not paths:
        return f"(SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in COLUMNS.items())}, '' filename LIMIT 0)"
    literal = [str(path).translate({ord(sign): f"[{sign}]" for sign in "[*?"}) for path in paths]
    return f"read_parquet({_listed(literal)}, filename = true, hive_partitioning = false)"


def _records(paths: list[Path]) -> str:
    """The files' rows. While a run is being sealed two files hold the same write, and one of them counts."""
    # As a list, since for a join DuckDB guesses the sizes wrongly and holds every row in memory.
    repeats = f"""
        SELECT coalesce(list(hash(part, filename)), []) FROM (
            FROM (SELECT DISTINCT part, filename FROM {_scan(paths)})
            QUALIFY filename > min(filename) OVER (PARTITION BY part)
        )
    """
    return f"(FROM {_scan(paths)} WHERE NOT list_contains(({repeats}), hash(part, filename)))"


def new_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def connect(folder: Folder, names: list[str], cache: Path, *, samples: bool) -> duckdb.DuckDBPyConnection:
    """An in-memory database whose views show exactly the named files."""
    connection = new_connection()
    connection.execute(f"SET temp_directory = {quoted(str(cache / f'.spill-{secrets.token_hex(4)}'))}")
    index = cache / f"index-{_LAYOUT}-{duckdb.__version__}.duckdb"
    indexed = _attach(connection, index)
    if indexed != set(names):
        connection.execute("DETACH DATABASE IF EXISTS stored")
        draft = cache / f".{secrets.token_hex(8)}.duckdb"
        try:
            if indexed is not None:
                shutil.copyfile(index, draft)
            connection.execute(f"ATTACH {quoted(str(draft))} AS stored; USE stored")
            _update(connection, folder, names)
            connection.execute("USE memory; DETACH stored")
            _attach(connection, draft)
            draft.replace(index)
        finally:
            draft.unlink(missing_ok=True)
            draft.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        _forget_abandoned(cache)
    connection.execute(resources(__package__).joinpath("views.sql").read_text())
    if samples:
        connection.execute(f"""
            CREATE VIEW samples AS
            SELECT {_CASE}, timestamp, metric, unit, purpose, side, process, attempt, samples, warmup
            FROM {_records(folder.fetch(names))} WHERE len(samples) > 0 OR len(warmup) > 0
        """)
    return connection


def _attach(connection: duckdb.DuckDBPyConnection, index: Path) -> set[str] | None:
    """The files that the index covers, or None if it is absent or damaged."""
    try:
        connection.execute(f"ATTACH {quoted(str(index))} AS stored (READ_ONLY)")
        return {name for (name,) in connection.execute("SELECT DISTINCT file FROM stored.files").fetchall()}
    except duckdb.Error:
        return None


def _update(connection: duckdb.DuckDBPyConnection, folder: Folder, names: list[str]) -> None:
    connection.execute(f"""
        BEGIN;
        CREATE TABLE IF NOT EXISTS files (file VARCHAR, run_id VARCHAR);
        CREATE TABLE IF NOT EXISTS runs ({_declared(RUN_COLUMNS)});
        CREATE TABLE IF NOT EXISTS notes (run_id VARCHAR, {_declared(NOTE_COLUMNS)});
        CREATE TABLE IF NOT EXISTS measurements ({_declared(RUN_COLUMNS, MEASUREMENT_COLUMNS)}, superseded BOOLEAN);
    """)
    known = {name for (name,) in connection.execute("SELECT DISTINCT file FROM files").fetchall()}
    new, gone = sorted(set(names) - known), sorted(known - set(names))
    connection.execute(f"""
        CREATE TEMP TABLE added AS
        SELECT DISTINCT filename[{len(str(folder.root)) + 2}:] AS file, run_id, format FROM {_scan(folder.fetch(new))};
        SELECT error('newer format') FROM added WHERE format > {FORMAT};
        CREATE TEMP TABLE changed AS
        SELECT run_id FROM added UNION SELECT run_id FROM files WHERE file IN (SELECT unnest({_listed(gone)}));
        DELETE FROM files WHERE file IN (SELECT unnest({_listed(gone)}));
        INSERT INTO files SELECT file, run_id FROM added;
    """)
    holders = connection.execute("SELECT DISTINCT file FROM files SEMI JOIN changed USING (run_id) ORDER BY 1")
    paths = folder.fetch([name for (name,) in holders.fetchall()])
    incoming = f"(FROM {_records(paths)} WHERE run_id IN (FROM changed))"
    # A comparison's rows name the commit of their own side, so the run's own note comes first.
    of_run = ", ".join(
        f"coalesce(any_value(\"{name}\") FILTER (kind = 'run'), min(\"{name}\") FILTER (purpose = 'tracking'))"
        for name in RUN_COLUMNS
    )
    for table in ("runs", "notes", "measurements"):
        connection.execute(f"DELETE FROM {table} WHERE run_id IN (FROM changed)")
    connection.execute(f"""
        INSERT INTO runs SELECT {of_run} FROM {incoming} WHERE kind = 'run' OR purpose = 'tracking' GROUP BY run_id;
        INSERT INTO notes SELECT run_id, {_names(NOTE_COLUMNS)} FROM {incoming} WHERE kind != '{MEASUREMENT}';
        INSERT INTO measurements
        SELECT {_names(RUN_COLUMNS, MEASUREMENT_COLUMNS)}, false FROM {incoming} WHERE kind = '{MEASUREMENT}';
        UPDATE measurements AS earlier SET superseded = true
        FROM (
            SELECT {_CASE}, max({_RECENCY}) AS newest FROM measurements
            WHERE run_id IN (FROM changed) AND purpose = 'tracking' AND (attempt > 1 OR measured_at IS NOT NULL)
            GROUP BY ALL HAVING max(attempt) > 1 OR min(measured_at) < max(measured_at)
        ) AS repeated
        WHERE {" AND ".join(f"earlier.{name} = repeated.{name}" for name in _CASE.split(", "))}
            AND purpose = 'tracking' AND {_RECENCY} < newest;
        DROP TABLE added; DROP TABLE changed;
        COMMIT;
    """)


def _forget_abandoned(cache: Path) -> None:
    """Delete the caches of stores that have not changed for a month, and drafts that killed readers left."""
    oldest = time.time() - _ABANDONED_SECONDS
    for path in [*cache.parent.iterdir(), *cache.glob(".*")]:
        with suppress(OSError):
            if path.stat().st_mtime < oldest:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
