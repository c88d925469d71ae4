"""Writes the view `results` as CSV, Parquet or PyTorch v3 records."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import duckdb

from nightbench.errors import InputError, suggest
from nightbench.formats.pytorch_v3 import record_of
from nightbench.store import Store
from nightbench.store.schema import quoted

ExportFormat = Literal["csv", "parquet", "pytorch-v3"]

_ORDER = "ORDER BY results.timestamp, results.suite, results.benchmark, results.params, results.metric"
_CSV_TEXT = "metric commit hardware better suite params status reason label branch device run_id"
_ROWS_AT_ONCE = 10_000


def export(store: Store, path: Path, export_format: ExportFormat, label: str | None, suites: Sequence[str]) -> int:
    """Write the results, or those with the label and of the suites. Return how many."""
    with store.connect() as connection:
        conditions = ["true"]
        for column, view, wanted in (("label", "runs", [label] if label else []), ("suite", "results", suites)):
            if wanted:
                conditions.append(f"results.{column} IN ({', '.join(map(quoted, wanted))})")
                known = [name for (name,) in connection.execute(f"SELECT DISTINCT {column} FROM {view}").fetchall()]
                for name in set(wanted).difference(known):
                    raise InputError(f"The store has no {column} '{name}'. {suggest(name, filter(None, known))}")
        rows = f"FROM results WHERE {' AND '.join(conditions)} {_ORDER}"
        if export_format == "pytorch-v3":
            return _write_records(connection, rows, path)
        if export_format == "csv":
            rows, options = f"SELECT {_csv_columns()} {rows}", "FORMAT csv, COMPRESSION none"
        else:
            options = "FORMAT parquet, COMPRESSION zstd"
        return int(connection.execute(f"COPY ({rows}) TO {quoted(str(path))} ({options})").fetchall()[0][0])


def _csv_columns() -> str:
    """A plain CSV that can be imported again. An apostrophe keeps a spreadsheet from running text as a formula."""

    def text(name: str, value: str = "") -> str:
        cell = value or f'"{name}"'
        return rf"""if(regexp_matches({cell}, '^(\s*[-=+@]|[\t\r])'), '''' || {cell}, {cell}) AS "{name}" """

    time = "replace(strftime(timestamp, '%Y-%m-%dT%H:%M:%S.%fZ'), '.000000', '') AS timestamp"
    unit = text("unit", "coalesce(nullif(unit, ''), 'none')")
    return ", ".join([time, text("benchmark"), "value", unit, *map(text, _CSV_TEXT.split())])


def _write_records(connection: duckdb.DuckDBPyConnection, rows: str, path: Path) -> int:
    """A JSON array, with a record on each line."""
    cursor = connection.execute(
        f"SELECT floor(epoch(timestamp))::BIGINT AS seconds, * EXCLUDE (timestamp, measured_at, context, log) {rows}"
    )
    names = [column[0] for column in cursor.description]
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        while some := cursor.fetchmany(_ROWS_AT_ONCE):
            for row in some:
                file.write(f"{',' if count else ''}\n{json.dumps(record_of(dict(zip(names, row, strict=True))))}")
                count += 1
        file.write("\n]\n")
    return count
