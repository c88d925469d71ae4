"""Reads and writes record files with Arrow, for the runner, which needs no database."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightbench.errors import StoreError
from nightbench.store.schema import COLUMNS, FORMAT, Row

_TYPES = {
    "VARCHAR": pa.string(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "DOUBLE[]": pa.list_(pa.float64()),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}
_SCHEMA = pa.schema({name: _TYPES[kind] for name, kind in COLUMNS.items()})


def table_of(rows: Iterable[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), _SCHEMA)


def write(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, compression="zstd", store_schema=False)


def read(paths: list[Path], run_id: str) -> pa.Table:
    """One run's rows in these files, with each write counted once."""
    tables = [_SCHEMA.empty_table()]
    seen: set[int] = set()
    for path in paths:
        table = read_file(path)
        table = table.filter(pc.equal(table["run_id"], run_id))
        parts = set(table["part"].unique().to_pylist())
        if repeated := parts & seen:
            table = table.filter(pc.invert(pc.is_in(table["part"], pa.array(repeated))))
        tables.append(table)
        seen |= parts
    return pa.concat_tables(tables)


def read_file(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read(use_threads=False)
        newest = pc.max(table["format"]).as_py() or FORMAT
        if newest > FORMAT:
            raise StoreError(f"{path} has store format {newest}, and this version reads {FORMAT}. Upgrade nightbench.")
        return table.select(_SCHEMA.names).cast(_SCHEMA)
    except FileNotFoundError:
        raise
    except (pa.ArrowException, KeyError, OSError) as error:
        raise StoreError(
            f"{path} is damaged or is not a nightbench record ({error}). Restore it, or move it out of the store."
        ) from None
