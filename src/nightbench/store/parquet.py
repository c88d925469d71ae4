"""Reads and writes record files with Arrow, for the runner, which needs no database."""

import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightbench.errors import StoreError
from nightbench.store.schema import COLUMNS, FORMAT, Row, RunRecords, from_rows

_TYPES = {
    "VARCHAR": pa.string(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "DOUBLE[]": pa.list_(pa.float64()),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}
_SCHEMA = pa.schema({name: _TYPES[kind] for name, kind in COLUMNS.items()})
# Arrow imports pandas as soon as it is given a Python value, even an empty list. Reading a run gives it none.
_NO_ROWS = pa.Table.from_batches([], _SCHEMA)
_SMALL_BYTES = 8 << 10


def table_of(rows: Iterable[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), _SCHEMA)


def write(table: pa.Table, path: Path) -> None:
    # For one case, encodings save nothing, and would double the time to write and to read.
    large = table.nbytes > _SMALL_BYTES
    encodings = {"compression": "zstd" if large else "none", "use_dictionary": large, "write_statistics": large}
    pq.write_table(table, path, store_schema=False, **encodings)


class RunReader:
    """A flow asks for its run again and again while that grows to thousands of files. Each is read once."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._lock = run_id, threading.RLock()
        self._paths: set[Path] = set()
        self._rows = _NO_ROWS
        self._records: RunRecords | None = None

    def rows(self, paths: list[Path]) -> pa.Table:
        """The run's rows in these files, with each write counted once."""
        with self._lock:
            if (wanted := set(paths)) != self._paths:
                rows, known = (self._rows, self._paths) if self._paths < wanted else (_NO_ROWS, set())
                whole = _joined([rows, *(read_file(path) for path in paths if path not in known)])
                is_alone = whole["run_id"].unique().to_pylist() == [self._run_id]
                self._rows = whole if is_alone else whole.filter(pc.equal(whole["run_id"], self._run_id))
                self._paths, self._records = wanted, None
            return self._rows

    def records(self, paths: list[Path]) -> RunRecords:
        with self._lock:
            rows = self.rows(paths)
            records = self._records = self._records or from_rows(_python_rows(rows))
        return RunRecords(records.run, list(records.results), list(records.notes))


@lru_cache(maxsize=2)
def run_reader(_store: str, run_id: str) -> RunReader:
    return RunReader(run_id)


def _python_rows(table: pa.Table) -> list[Row]:
    """Arrow's own way with a time imports pandas, and looks up the zone for each cell."""
    columns = (
        [None if at is None else datetime.fromtimestamp(at / 1e6, UTC) for at in table[name].cast("int64").to_pylist()]
        if kind == "TIMESTAMPTZ"
        else table[name].to_pylist()
        for name, kind in COLUMNS.items()
    )
    return [dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]


def _joined(tables: list[pa.Table]) -> pa.Table:
    kept = []
    seen: set[int] = set()
    for table in tables:
        parts = set(table["part"].unique().to_pylist())
        repeated = parts & seen
        kept.append(table.filter(pc.invert(pc.is_in(table["part"], pa.array(repeated)))) if repeated else table)
        seen |= parts
    return pa.concat_tables(kept).combine_chunks()


def read_file(path: Path) -> pa.Table:
    content = pa.BufferReader(path.read_bytes())
    try:
        table = pq.ParquetFile(content, pre_buffer=False).read(use_threads=False)
        newest = pc.max(table["format"]).as_py() or FORMAT
        if newest > FORMAT:
            raise StoreError(f"{path} has store format {newest}, and this version reads {FORMAT}. Upgrade nightbench.")
        return table if table.schema == _SCHEMA else table.select(_SCHEMA.names).cast(_SCHEMA)
    except (pa.ArrowException, KeyError, OSError) as error:
        raise StoreError(
            f"{path} is damaged or is not a nightbench record ({error}). Restore it, or move it out of the store."
        ) from None
