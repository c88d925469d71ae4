"""One DuckDB file with the rows of some record files, less their samples.

DuckDB lets a writer lock out every reader, so the file is never changed in place: a copy is brought up to date and
then takes its name. Only the runs whose files have changed are read.
"""

import secrets
import shutil
from collections.abc import Collection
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
    SERIES_HASH,
    exact_pattern,
    listed,
    quoted,
)

TABLES = {
    "files": {"file": "VARCHAR", "run_id": "VARCHAR"},
    # While a run is being sealed two files hold the same write. These are the copies that do not count.
    "repeats": {"file": "VARCHAR", "run_id": "VARCHAR", "part": "BIGINT"},
    "runs": RUN_COLUMNS,
    "notes": {"run_id": "VARCHAR"} | NOTE_COLUMNS,
    "measurements": RUN_COLUMNS | MEASUREMENT_COLUMNS | {"superseded": "BOOLEAN", "series": "UBIGINT"},
}
_LAYOUT = 2  # raise this when the tables change
_CASE = ("run_id", "suite", "benchmark", "params", "hardware", "worker")
_RECENCY = "(attempt, coalesce(measured_at, timestamp))"


class IndexFile:
    """It is attached to the connection under its name. `files` are those that it covers, or None if it is not there."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Folder, cache: Path, name: str) -> None:
        self._connection, self._folder, self.name = connection, folder, name
        self._path = cache / f"index-{_LAYOUT}-{duckdb.__version__}-{name}.duckdb"
        try:
            self.files: set[str] | None = self._attach(self._path)
        except duckdb.Error:  # absent or damaged
            self.files = None

    def cover(self, names: set[str]) -> None:
        """Make it hold exactly these files."""
        if names == self.files:
            return
        self._connection.execute(f"DETACH DATABASE IF EXISTS {self.name}")
        draft = self._path.with_name(f".{secrets.token_hex(8)}.duckdb")
        try:
            if self.files and self.files & names:
                shutil.copyfile(self._path, draft)
            self._connection.execute(f"ATTACH {quoted(str(draft))} AS draft (RECOVERY_MODE no_wal_writes); USE draft")
            _update(self._connection, self._folder, names)
            self._connection.execute("USE memory; CHECKPOINT draft; DETACH draft")
            self.files = self._attach(draft)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    def _attach(self, path: Path) -> set[str]:
        self._connection.execute(f"ATTACH {quoted(str(path))} AS {self.name} (READ_ONLY)")
        return set(column(self._connection, f"SELECT file FROM {self.name}.files"))


def column(connection: duckdb.DuckDBPyConnection, query: str) -> list[str]:
    """The distinct values of a query with one column, in order."""
    return [value for (value,) in connection.execute(f"SELECT DISTINCT * FROM ({query}) ORDER BY 1").fetchall()]


def counted_rows(connection: duckdb.DuckDBPyConnection, folder: Folder, names: Collection[str], repeats: str) -> str:
    """A subquery for the rows of these files, with each write counted once. `repeats` names that table."""
    mixed = set(column(connection, f"SELECT file FROM {repeats}")).intersection(names)
    rows = _scan(folder, [name for name in names if name not in mixed])
    if not mixed:
        return rows
    return f"(FROM {rows} UNION ALL FROM {_scan(folder, sorted(mixed))} ANTI JOIN {repeats} USING (file, part))"


def _scan(folder: Folder, names: list[str]) -> str:
    """A subquery for the rows of these files, each with the name of its `file`."""
    if not names:
        return f"(SELECT {', '.join(f'NULL::{kind} AS {name}' for name, kind in COLUMNS.items())}, '' AS file LIMIT 0)"
    paths = listed(map(exact_pattern, folder.fetch(names)))
    name = f"filename[{len(str(folder.root)) + 2}:]"
    return f"(SELECT *, {name} AS file FROM read_parquet({paths}, hive_partitioning = false))"


def _names(columns: Collection[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def _update(connection: duckdb.DuckDBPyConnection, folder: Folder, names: set[str]) -> None:
    for table, columns in TABLES.items():
        declared = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({declared})")
    known = set(column(connection, "SELECT file FROM files"))
    writes = f"SELECT DISTINCT file, format, part, kind, purpose, {_names(RUN_COLUMNS)} FROM"
    connection.execute(f"CREATE OR REPLACE TEMP TABLE writes AS {writes} {_scan(folder, sorted(names - known))}")
    if connection.execute(f"FROM writes WHERE format > {FORMAT} LIMIT 1").fetchall():
        raise duckdb.InvalidInputException("a file has a newer format")
    gone = f"(SELECT unnest({listed(known - names)}))"
    if stale := column(
        connection, f"SELECT run_id FROM files WHERE run_id IN (SELECT run_id FROM writes) OR file IN {gone}"
    ):
        of_stale = f"run_id IN (SELECT unnest({listed(stale)}))"
        holders = column(connection, f"SELECT file FROM files WHERE {of_stale} AND file NOT IN {gone}")
        connection.execute(f"INSERT INTO writes {writes} {_scan(folder, holders)} WHERE {of_stale}")
        for table in TABLES:
            connection.execute(f"DELETE FROM {table} WHERE {of_stale}")
    _add_writes(connection, folder, partly=bool(stale))
    connection.execute("DROP TABLE writes")


def _add_writes(connection: duckdb.DuckDBPyConnection, folder: Folder, *, partly: bool) -> None:
    """Add the runs in the table `writes`. With `partly`, their files may hold other runs too."""

    def rows(condition: str) -> str:
        holders = column(connection, f"SELECT file FROM writes WHERE {condition}")
        wanted = " AND run_id IN (SELECT run_id FROM writes)" * partly
        return f"FROM {counted_rows(connection, folder, holders, 'repeats')} WHERE {condition}{wanted}"

    # A comparison's rows name the commit of their own side, so the run's own note comes first.
    of_run = ", ".join(
        f"coalesce(any_value(\"{name}\") FILTER (kind = 'run'), min(\"{name}\") FILTER (purpose = 'tracking'))"
        for name in RUN_COLUMNS
    )
    connection.execute(f"""
        INSERT INTO files SELECT DISTINCT file, run_id FROM writes;
        INSERT INTO repeats SELECT DISTINCT file, run_id, part FROM writes
        QUALIFY file > min(file) OVER (PARTITION BY part);
        INSERT INTO runs SELECT {of_run} FROM writes WHERE kind = 'run' OR purpose = 'tracking' GROUP BY run_id;
    """)
    measurement = quoted(MEASUREMENT)
    connection.execute(f"INSERT INTO notes SELECT {_names(TABLES['notes'])} {rows(f'kind != {measurement}')}")
    connection.execute(f"""
        INSERT INTO measurements
        SELECT {_names(RUN_COLUMNS | MEASUREMENT_COLUMNS)}, false, {SERIES_HASH} {rows(f"kind = {measurement}")}
    """)
    _mark_superseded(connection)


def _mark_superseded(connection: duckdb.DuckDBPyConnection) -> None:
    def repeated(runs: str, key: str) -> str:
        return f"""
            SELECT {key}, max({_RECENCY}) AS newest FROM measurements
            WHERE run_id IN ({runs}) AND purpose = 'tracking' AND (attempt > 1 OR measured_at IS NOT NULL)
            GROUP BY ALL HAVING max(attempt) > 1 OR min(measured_at) < max(measured_at)
        """

    # Few runs have any, and finding those by a hash takes a fraction of the memory.
    doubtful = repeated("SELECT run_id FROM writes", f"run_id, hash({_names(_CASE)})")
    if runs := column(connection, f"SELECT run_id FROM ({doubtful})"):
        connection.execute(f"""
            UPDATE measurements AS earlier SET superseded = true
            FROM ({repeated(f"SELECT unnest({listed(runs)})", _names(_CASE))}) AS repeated
            WHERE {" AND ".join(f"earlier.{name} = repeated.{name}" for name in _CASE)}
                AND purpose = 'tracking' AND {_RECENCY} < newest
        """)
