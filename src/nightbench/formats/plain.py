"""The plain CSV. It can have millions of rows, so DuckDB reads it, and Python sees each distinct label once."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import duckdb

from nightbench.errors import suggest
from nightbench.formats import numbers
from nightbench.formats.batch import READING, Batch
from nightbench.formats.fields import embedded_object
from nightbench.formats.rows import DecimalMark, Row
from nightbench.formats.source import Source, column_name
from nightbench.formats.times import date_order, parse_time
from nightbench.formats.words import failure, settings, typed
from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY, Better, Status
from nightbench.store.schema import exact_pattern, quoted

NAME = "plain CSV"
SUITE = "imported"
_OF_RUN = ("timestamp", "commit", "label", "branch")
_OF_SERIES = ("benchmark", "unit", "metric", "better", "hardware", "suite", "params", "status", "reason", "device")
_PARAMS = ("backend", "provider", "variant", "mode", "dtype", "batch_size")
# Columns that may differ between repeats of one measurement.
_OF_REPEAT = re.compile(
    r"|unnamed.*|id|index|(run|rep|repeat|repetition|iteration|sample|trial)(_id)?|notes?|comments?"
)
_METRICS = (LATENCY, COMPILE_TIME, PEAK_MEMORY, "throughput", "energy", "memory")
_MOST_DISTINCT = 1_000_000
_BETTER: dict[str, Better] = {"lower": "lower", "smaller": "lower", "higher": "higher", "bigger": "higher"}
_TEXT = "VARCHAR"


def recognises(columns: Collection[str]) -> bool:
    return "benchmark" in columns and "value" in columns


def load(source: Source, batch: Batch) -> None:
    _Table(source, batch).load()


class _Table:
    def __init__(self, source: Source, batch: Batch) -> None:
        self.source, self.batch, self.supplied, self.sql = source, batch, batch.supplied, batch.connection.execute
        self.names = {name: f"c{index}" for index, name in enumerate(source.header.columns) if name}
        wanted = [column_name(name) for name in self.supplied.param_columns]
        ignored = [column_name(name) for name in self.supplied.ignored_columns]
        for name in wanted:
            if name not in self.names:
                raise ValueError(f"there is no column '{name}' for --param. {suggest(name, self.names)}")
        if "timestamp" not in self.names and not self.supplied.time:
            raise ValueError("there is no column named 'timestamp'. Add or rename one, or give --time.")
        for name in set(ignored) - {"timestamp", "benchmark", "value"}:
            self.names.pop(name, None)
        self.params = [name for name in self.names if name in (*_PARAMS, *wanted)]
        self.of_run = [name for name in _OF_RUN if name in self.names and name not in self.params]
        self.of_series = [name for name in self.names if name in (*_OF_SERIES, *self.params)]
        self.value = self.names["value"]

    def load(self) -> None:
        if not self._read_as_it_is():
            self._read(self._tidied(), ",", header=False)
        self.batch.files[-1].rows = self.sql("SELECT count(*) FROM plain_cells").fetchall()[0][0]
        self._load_runs()
        self._load_series()
        number = self._number()
        joined = f"""
            plain_cells
            JOIN plain_runs ON {self._same("plain_runs", self.of_run)}
            JOIN plain_series ON {self._same("plain_series", self.of_series)}
        """
        self._refuse_hidden_parameters(joined)
        self.batch.insert_points(f"""
            SELECT {len(self.batch.files) - 1} AS file, run, {number} AS number, series,
                times, "over", positive, signed,
                coalesce(plain_series.status, words.status) AS status,
                coalesce(plain_series.reason, words.reason) AS reason
            FROM {joined} LEFT JOIN plain_words AS words ON words.text = {self.value}
        """)
        self.sql("DROP TABLE plain_cells")

    def _read_as_it_is(self) -> bool:
        """Whether the file is a table and nothing else, with no title, notes or ragged rows."""
        header = self.source.header
        if header.line > 1 or f'{header.delimiter} "' in self.source.head:
            return False
        try:
            self._read(self.source.path, header.delimiter, header=True)
        except duckdb.InvalidInputException:
            return False
        odd = f"""
            FROM (SELECT unnest(list(DISTINCT {self.names["benchmark"]})) AS name FROM plain_cells)
            WHERE name IS NULL OR lower(trim(name)) IN ('', 'benchmark') OR name LIKE '#%' LIMIT 1
        """
        return not self.sql(odd).fetchall()

    def _tidied(self) -> Path:
        path = self.batch.scratch / "tidy.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(self.source.cells())
        return path

    def _read(self, path: Path, delimiter: str, *, header: bool) -> None:
        columns = {f"c{index}": _TEXT for index in range(len(self.source.header.columns))}
        used = self.names.values()
        self.sql(f"""
            CREATE OR REPLACE TEMP TABLE plain_cells AS
            SELECT {", ".join(used)} FROM read_csv(
                {quoted(exact_pattern(path))}, columns = {columns}, header = {header}, delim = {quoted(delimiter)},
                quote = '"', escape = '"', auto_detect = false, compression = 'none', hive_partitioning = false
            )
            WHERE coalesce({", ".join(used)}) IS NOT NULL
        """)

    def _distinct(self, names: list[str], where: str = "true") -> list[tuple[dict[str, Any], dict[str, str]]]:
        """Each combination of these columns in the file's order: as DuckDB has it, and as trimmed text by name."""
        columns = [self.names[name] for name in names]
        rows = self.sql(f"""
            SELECT {", ".join([*columns, "min(rowid) AS first"])} FROM plain_cells WHERE {where}
            GROUP BY ALL HAVING first IS NOT NULL ORDER BY first LIMIT {_MOST_DISTINCT + 1}
        """).fetchall()
        if len(rows) > _MOST_DISTINCT:
            raise ValueError(f"'{names[0]}' has over {_MOST_DISTINCT:,} different values, the limit. Split the file.")
        return [
            (
                dict(zip(columns, row, strict=False)),
                {name: (cell or "").strip() for name, cell in zip(names, row, strict=False)},
            )
            for row in rows
        ]

    def _same(self, table: str, names: list[str]) -> str:
        columns = (self.names[name] for name in names)
        return " AND ".join(f"plain_cells.{c} IS NOT DISTINCT FROM {table}.{c}" for c in columns) or "true"

    @contextmanager
    def _about(self, cells: Mapping[str, str]) -> Iterator[None]:
        """Have an error name the first line with these cells."""
        try:
            yield
        except ValueError:
            next((row for row in self.source.table() if cells.items() <= row.items()), None)
            raise

    def _load_runs(self) -> None:
        found = self._distinct(self.of_run)
        order = self.supplied.date_order or date_order(cells.get("timestamp", "") for _, cells in found)
        # A commit or a label that only some of a run's rows give is the whole run's.
        given: dict[tuple[str, str], str] = {}
        for _, cells in found:
            for name in filter(cells.get, _OF_RUN[1:]):
                given.setdefault((cells.get("timestamp", ""), name), cells[name])
        for key, cells in found:
            with self._about(cells):
                text = cells.get("timestamp", "")
                if not text and not self.supplied.time:
                    raise ValueError("the timestamp is empty. Fill it in, or give --time.")
                timestamp = parse_time(text, self.supplied.zone, order) if text else None
                details = {name: _unescaped(cells.get(name) or given.get((text, name), "")) for name in _OF_RUN[1:]}
                key["run"] = self.batch.run_of(self.source, timestamp, **{k: v or None for k, v in details.items()})
        columns = {self.names[name]: _TEXT for name in self.of_run}
        self.batch.load("plain_runs", columns | {"run": "INTEGER"}, (key for key, _ in found))

    def _load_series(self) -> None:
        found = self._distinct(self.of_series)
        for key, cells in found:
            with self._about(cells):
                key |= self.batch.reading_of(self._row({name: _unescaped(cell) for name, cell in cells.items()}))
        columns = {self.names[name]: _TEXT for name in self.of_series}
        self.batch.load("plain_series", columns | READING, (key for key, _ in found))

    def _row(self, cells: Mapping[str, str]) -> Row:
        better = cells.get("better", "").lower().removesuffix(" is better")
        if better and better not in _BETTER:
            raise ValueError(f"better is '{cells['better']}'. Write lower or higher.")
        status: Any = cells.get("status", "").lower()
        if status in ("", "pass", "passed", "success"):
            status = "ok"
        if status not in get_args(Status):
            if not numbers.says_failure(status):
                raise ValueError(f"the status is '{cells['status']}'. {suggest(status, get_args(Status))}")
            status = failure(status)["status"]
        metric = cells.get("metric", "")
        return Row(
            suite=cells.get("suite") or SUITE,
            benchmark=cells["benchmark"],
            params={
                **embedded_object(cells.get("params"), "params"),
                **settings({name: typed(cells[name]) for name in self.params}),
            },
            metric=column_name(metric) if column_name(metric) in _METRICS else metric or None,
            unit=cells.get("unit") or None,
            better=_BETTER.get(better),
            status=status,
            reason=cells.get("reason"),
            hardware=cells.get("hardware"),
            device=cells.get("device"),
        )

    def _number(self) -> str:
        """An expression for the value. The cells that it cannot read are listed as failures, or refused."""
        text, mark = f"trim({self.value})", self._decimal()
        if mark == "point" and not self._has_commas:
            number = f"try_cast({self.value} AS DOUBLE)"
        else:
            number = numbers.as_sql(text, mark) if mark else "NULL::DOUBLE"
        words = []
        for key, cells in self._distinct(["value"], f"{number} IS NULL"):
            with self._about(cells):
                word = {"text": key[self.value], "number": numbers.parse_number(cells["value"], mark)}
                words.append(word | (failure(cells["value"]) if word["number"] is None else {}))
        self.batch.load("plain_words", {"text": _TEXT, "number": "DOUBLE", "status": _TEXT, "reason": _TEXT}, words)
        return f"coalesce({number}, words.number)"

    def _decimal(self) -> DecimalMark | None:
        delimiter = self.source.header.delimiter
        if self.supplied.decimal or (delimiter != ";" and not self._has_commas):
            return self.supplied.decimal or "point"
        point, comma = (f"regexp_full_match(trim({self.value}), {quoted(p)})" for p in numbers.PATTERNS.values())
        telling = [f"{point} != {comma}", *(f"{point} AND {self.value} LIKE '%{mark}%'" for mark in ".,")]
        return numbers.decimal_mark(filter(None, map(self._first, telling)), delimiter)

    @cached_property
    def _has_commas(self) -> bool:
        return self._first(f"{self.value} LIKE '%,%'") is not None

    def _first(self, condition: str) -> str | None:
        """The first value that meets the condition."""
        rows = self.sql(f"SELECT trim({self.value}) FROM plain_cells WHERE {condition} LIMIT 1").fetchall()
        return str(rows[0][0]) if rows else None

    def _refuse_hidden_parameters(self, joined: str) -> None:
        """Rows that only an unknown column tells apart must not be pooled as repeats."""
        for name, column in self.names.items():
            if name in (*self.of_run, *self.of_series, "value") or _OF_REPEAT.fullmatch(name):
                continue
            shown = ["benchmark", *self.of_run[:1], name]
            differing = self.sql(f"""
                SELECT {", ".join(f"arg_max(trim(plain_cells.{self.names[n]}), {column})" for n in shown)}
                FROM {joined} GROUP BY run, series HAVING min(trim({column})) < max(trim({column})) LIMIT 1
            """).fetchall()
            if differing:
                with self._about(dict(zip(shown, differing[0], strict=True))):
                    raise ValueError(
                        f"{differing[0][0]} occurs again in one run, with another '{name}'. Give --param {name} if "
                        f"that makes it another case, or --ignore {name} if the rows are repeats."
                    )


def _unescaped(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text
