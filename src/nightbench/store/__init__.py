"""Immutable Parquet records, and the DuckDB views over them.

open/RUN/PART.parquet      one write of a run that is under way
sealed/RUN.DIGEST.parquet  those writes as one file, once the run has ended
blobs/SHA256               files that records refer to
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import duckdb

from nightbench.errors import InputError, StoreError
from nightbench.paths import cache_folder, digest
from nightbench.records import Note, Result, Run
from nightbench.redaction import without_credentials
from nightbench.store.files import Folder, Remote
from nightbench.store.schema import COLUMNS, FORMAT, MEASUREMENT, RunRecords, new_part, quoted, to_rows
lazy from nightbench.store import index, parquet

__all__ = ["RunRecords", "Store"]

_READ_TRIES = 20
_DEFAULTS = {
    "params": "'{}'",
    "status": "'ok'",
    "purpose": "'tracking'",
    "worker": "''",
    "process": "0",
    "attempt": "1",
}


class Store:
    """A folder or an fsspec URL. Writers only add files, so any number can write while others read."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location).removeprefix("file://")
        remote = "://" in location
        self.location = location if remote else str(Path(location).expanduser().resolve())
        self._folder = Remote(self.location) if remote else Folder(Path(self.location))

    def __str__(self) -> str:
        return without_credentials(self.location)

    def add(self, run: Run | None, *records: Result | Note, part: int | None = None) -> None:
        """Store the records, all or none. Notes that belong to no run, such as decisions, take None.

        A write that is repeated with the same `part` counts once.
        """
        if not records:
            return
        part = part or new_part()
        name = f"open/{run.id}/{part:016x}.parquet" if run else f"sealed/note-{part:016x}.parquet"
        with self._explaining("written"), self._folder.creating(name) as draft:
            parquet.write(parquet.table_of(to_rows(part, run, records)), draft)

    def add_query(self, connection: duckdb.DuckDBPyConnection, query: str, part: int | None = None) -> int:
        """Store a query's rows as measurements, of any number of runs, in one sealed file. Return how many.

        The query names its columns as the store does. It must give at least one row. `part` is as for `add`.
        """
        part = part or new_part()
        given = {name: f'"{name}"' for name in connection.sql(query).columns}
        values = _DEFAULTS | given | {"format": str(FORMAT), "part": str(part), "kind": quoted(MEASUREMENT)}
        columns = ", ".join(f'({values.get(name, "NULL")})::{kind} AS "{name}"' for name, kind in COLUMNS.items())
        with self._explaining("written"), self._folder.creating(f"sealed/bulk-{part:016x}.parquet") as draft:
            copy = f"COPY (SELECT {columns} FROM ({query})) TO {quoted(str(draft))} (FORMAT parquet, COMPRESSION zstd)"
            return int(connection.execute(copy).fetchall()[0][0])

    def seal(self, run_id: str) -> None:
        """Join a run's open files into one. Records that arrive later are still read, and can be sealed in turn."""

        def join() -> None:
            if names := self._record_names(f"open/{run_id}"):
                table = parquet.run_reader(self.location, run_id).rows(self._folder.fetch(names))
                with self._folder.creating(f"sealed/{run_id}.{digest(*names)}.parquet") as draft:
                    parquet.write(table, draft)
                self._folder.remove(names)
            self._folder.tidy(f"open/{run_id}")

        self._despite_sealing(join, "written")

    def read_run(self, run_id: str) -> RunRecords:
        """A measured run's records with their samples, read from its own files alone."""

        def read() -> RunRecords:
            names = self._record_names(f"open/{run_id}")
            names += self._record_names("sealed", f"{run_id}.")
            if not names:
                raise InputError(f"The store {self} has no run '{run_id}'. `nightbench sql 'FROM runs'` lists them.")
            return parquet.run_reader(self.location, run_id).records(self._folder.fetch(names))

        return self._despite_sealing(read)

    def connect(self, *, samples: bool = False) -> duckdb.DuckDBPyConnection:
        """A private DuckDB connection with the store's views as of now. `samples` adds the view of that name."""

        def open_index() -> duckdb.DuckDBPyConnection:
            # Open files first: one that is sealed meanwhile is then seen twice, rather than not at all.
            names = self._record_names("open") + self._record_names("sealed")
            cache = self.cache()
            with suppress(duckdb.Error):
                return index.connect(self._folder, names, cache, samples=samples)
            for path in self._folder.fetch(names):
                parquet.read_file(path)  # names the file at fault, if there is one
            index.discard(cache)
            try:
                return index.connect(self._folder, names, cache, samples=samples)
            except duckdb.Error as error:
                raise StoreError(f"The store {self} cannot be indexed: {error}") from None

        return self._despite_sealing(open_index)

    def cache(self, *parts: str) -> Path:
        """A folder on this machine for what can be made again from the store."""
        return cache_folder("stores", digest(self.location), *parts)

    def put_blob(self, content: bytes) -> str:
        """Keep a file under the hash of its content, and return that name."""
        name = hashlib.sha256(content).hexdigest()
        with self._explaining("written"), self._folder.creating(f"blobs/{name}") as draft:
            draft.write_bytes(content)
        return name

    def get_blob(self, name: str) -> bytes:
        with self._explaining("read"):
            return self._folder.fetch([f"blobs/{name}"])[0].read_bytes()

    def _record_names(self, folder: str, start: str = "") -> list[str]:
        return sorted(name for name in self._folder.names(folder, start) if name.endswith(".parquet"))

    def _despite_sealing[T](self, action: Callable[[], T], verb: str = "read") -> T:
        """Start again if a listed file has gone: its records are then in a sealed file."""
        with self._explaining(verb):
            for _ in range(_READ_TRIES):
                try:
                    return action()
                except FileNotFoundError:
                    continue
            return action()

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"The store {self} cannot be {verb}: {error}") from None
