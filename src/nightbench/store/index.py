"""The index of a store's records: two DuckDB files in the cache, which can be deleted.

Each run is in one of them. New runs go to `recent`, which stays small, so that a new record costs the same however
long the history is. Now and then they move to `settled`.
"""

import secrets
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.resources import files as resources
from pathlib import Path

import duckdb

from nightbench.store.files import Folder
from nightbench.store.index_file import TABLES, IndexFile, column, counted_rows
from nightbench.store.schema import listed, quoted

MOST_RECENT_BYTES = 16 << 20  # of record files: about a month of 10,000 series
_ABANDONED_SECONDS = 30 * 86400
_SAMPLES = """
    SELECT run_id, suite, benchmark, params, hardware, worker, timestamp, metric, unit, purpose, side, process, attempt,
        samples, warmup
    FROM {} WHERE len(samples) > 0 OR len(warmup) > 0
"""


def new_connection() -> duckdb.DuckDBPyConnection:
    # Record files are local and are read once, so that DuckDB's cache of them would only take memory.
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_file_cache": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def connect(folder: Folder, names: list[str], cache: Path, *, samples: bool) -> duckdb.DuckDBPyConnection:
    """An in-memory database whose views show exactly the named files."""
    connection = new_connection()
    connection.execute(f"SET temp_directory = {quoted(str(cache / f'.spill-{secrets.token_hex(4)}'))}")
    settled, recent = (IndexFile(connection, folder, cache, name) for name in ("settled", "recent"))
    if _bring_up_to_date(connection, folder, settled, recent, set(names)):
        _forget_abandoned(cache)
    parts = [settled, recent] if settled.files else [recent]
    whole = (
        f"CREATE VIEW stored.{table} AS {' UNION ALL '.join(f'FROM {part.name}.{table}' for part in parts)};"
        for table in TABLES
    )
    views = resources(__package__).joinpath("views.sql").read_text()
    connection.execute(f"CREATE SCHEMA stored; {''.join(whole)} {views}")
    if samples:
        _add_samples(connection, folder, [name for name in names if not name.startswith("sealed/note-")])
    return connection


def discard(cache: Path) -> None:
    """DuckDB checks each block only as it reads it, so an index that could be opened may yet be damaged."""
    for path in cache.glob("index-*"):
        path.unlink(missing_ok=True)


def samples_of(connection: duckdb.DuckDBPyConnection, run_ids: Iterable[str]) -> str:
    """A subquery for these runs' rows of the view `samples`. It opens no other run's files."""
    of_runs = f"run_id IN (SELECT unnest({listed(run_ids)}))"
    folder = Folder(Path(connection.execute("SELECT getvariable('root')").fetchall()[0][0]))
    names = column(connection, f"SELECT file FROM stored.files WHERE {of_runs}")
    return f"(FROM ({_samples_in(connection, folder, names)}) WHERE {of_runs})"


def _add_samples(connection: duckdb.DuckDBPyConnection, folder: Folder, names: list[str]) -> None:
    # Open files go when their run is sealed, which may be before the last query.
    rows = counted_rows(connection, folder, list(filter(_is_open, names)), "stored.repeats")
    connection.execute(f"CREATE TABLE stored.open_samples AS {_SAMPLES.format(rows)}")
    connection.execute(f"CREATE VIEW samples AS {_samples_in(connection, folder, names)}")
    connection.execute(f"SET VARIABLE root = {quoted(str(folder.root))}")


def _samples_in(connection: duckdb.DuckDBPyConnection, folder: Folder, names: list[str]) -> str:
    rows = counted_rows(connection, folder, [name for name in names if not _is_open(name)], "stored.repeats")
    return f"{_SAMPLES.format(rows)} UNION ALL FROM stored.open_samples"


def _is_open(name: str) -> bool:
    return name.startswith("open/")


def _bring_up_to_date(
    connection: duckdb.DuckDBPyConnection, folder: Folder, settled: IndexFile, recent: IndexFile, names: set[str]
) -> bool:
    """Return whether anything had to be read."""

    def is_split() -> bool:
        shared = "FROM recent.files SEMI JOIN settled.files USING (run_id) LIMIT 1"
        return bool(settled.files and connection.execute(shared).fetchall())

    old = settled.files or set()
    if old <= names and recent.files == names - old and not is_split():
        return False
    under_way = {name.split("/")[1] for name in names if _is_open(name)}
    ended = {name for name in names if name.startswith("sealed/") and name[7:].rsplit(".", 2)[0] not in under_way}
    if not old <= names or sum(path.stat().st_size for path in folder.fetch(sorted(ended - old))) > MOST_RECENT_BYTES:
        settled.cover(ended)
    recent.cover(names - (settled.files or set()))
    # A settled run has gained a record. Only if it is under way and shares a file with others must all go together.
    for together in (ended, names):
        if is_split():
            settled.cover(together)
            recent.cover(names - together)
    return True


def _forget_abandoned(cache: Path) -> None:
    """Delete the caches and indexes that have not changed for a month, and drafts that killed readers left."""
    oldest = time.time() - _ABANDONED_SECONDS
    for path in [*cache.parent.iterdir(), *cache.glob(".*"), *cache.glob("index-*")]:
        with suppress(OSError):
            if path.stat().st_mtime < oldest:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
