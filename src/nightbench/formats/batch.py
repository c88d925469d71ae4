"""Files' rows on their way into DuckDB.

Runs and series are few, so Python names and checks them. Points are many, so they stay in the database, where they
refer to both by number.
"""

import hashlib
import json
import math
import re
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from nightbench.formats.rows import Row, Supplied
from nightbench.formats.source import Source
from nightbench.formats.units import Unit, parse_unit
from nightbench.formats.words import direction_of, flat
from nightbench.paths import digest
from nightbench.records import LATENCY, PEAK_MEMORY, Case, encode_params
from nightbench.redaction import redact
from nightbench.store.schema import exact_pattern, quoted

UNKNOWN_HARDWARE = "unknown"
_METRICS = {"s": LATENCY, "B": PEAK_MEMORY, "J": "energy", "W": "power"}
# These cannot be 0, which is how tools without statuses write a failure. Other times, such as compiling's, can.
_NEVER_ZERO = re.compile(r"(abs_)?latency|(real_|run_?|wall_?)?time|duration|.*(throughput|speedup).*", re.I)
_LONGEST_REASON = 2000
# What a number needs to become a value or a failure in some series.
READING = {
    "series": "INTEGER",
    "times": "DOUBLE",
    "over": "DOUBLE",
    "positive": "BOOLEAN",
    "signed": "BOOLEAN",
    "status": "VARCHAR",
    "reason": "VARCHAR",
}
_POINT = READING | {"file": "INTEGER", "run": "INTEGER", "number": "DOUBLE", "context": "VARCHAR"}
_POINT |= dict.fromkeys(("samples", "warmup"), "DOUBLE[]")


class Series(NamedTuple):
    suite: str
    benchmark: str
    params: str
    hardware: str
    metric: str


class ImportedRun(NamedTuple):
    family: str  # the same for the same results, whatever their label and commit
    timestamp: datetime
    label: str | None
    commit: str | None
    branch: str | None

    @property
    def id(self) -> str:
        return f"{self.family}-{digest(self.label, self.commit)[:6]}"


@dataclass
class FileSummary:
    path: Path
    format: str
    rows: int = 0  # of a table, or the values in a JSON file
    runs: set[int] = field(default_factory=set)
    undated: ImportedRun | None = None
    kept_units: set[str] = field(default_factory=set)
    hardware: set[str] = field(default_factory=set)


class Batch:
    def __init__(self, connection: duckdb.DuckDBPyConnection, supplied: Supplied, scratch: Path) -> None:
        self.connection = connection
        self.supplied = supplied
        self.scratch = scratch
        self.files: list[FileSummary] = []
        self.runs: dict[ImportedRun, int] = {}
        self.series: dict[Series, dict[str, Any]] = {}
        self._points: list[str] = []
        connection.execute("""
            CREATE OR REPLACE TEMP TABLE read_points (
                file INTEGER, run INTEGER, series INTEGER, value DOUBLE,
                status VARCHAR, reason VARCHAR, context VARCHAR, samples DOUBLE[], warmup DOUBLE[]
            )
        """)

    def add(self, source: Source, row: Row) -> None:
        if not all(map(math.isfinite, [*row.samples, *row.warmup])):
            row = replace(row, samples=(), warmup=(), value=None, reason="a sample is not a number")
        reading = self.reading_of(row)
        value = statistics.median(row.samples) if row.value is None and row.samples else row.value
        point = {
            "file": len(self.files) - 1,
            "run": self.run_of(source, row.timestamp, row.label, row.commit, row.branch),
            "number": value,
            "samples": [sample * reading["times"] / reading["over"] for sample in row.samples] or None,
            "warmup": [sample * reading["times"] / reading["over"] for sample in row.warmup] or None,
            "context": redact(json.dumps(row.context)) if row.context else None,
        }
        # Half a surrogate pair must fail here, while the file at fault is still known.
        json.dumps(vars(row) | {"samples": 0, "warmup": 0}, default=str, ensure_ascii=False).encode()
        self._points.append(json.dumps(point | reading))
        self.files[-1].rows += 1

    def run_of(
        self, source: Source, timestamp: datetime | None, label: str | None, commit: str | None, branch: str | None
    ) -> int:
        file = self.files[-1]
        label, commit = self.supplied.label or label, commit or self.supplied.commit
        moment = timestamp or self.supplied.time
        if file.runs and bool(moment) == bool(file.undated):
            raise ValueError("some results have a timestamp and some have none. Fill them in, or give --time.")
        if moment:
            family = f"import-{moment:%Y%m%d-%H%M%S}-{digest(file.format, moment.microsecond)[:6]}"
            run = ImportedRun(family, moment, label, commit, branch)
        else:
            file.undated = file.undated or _undated(source.path)
            run = file.undated._replace(label=label, commit=commit, branch=branch)
        number = self.runs.setdefault(run, len(self.runs))
        file.runs.add(number)
        return number

    def reading_of(self, row: Row) -> dict[str, Any]:
        """The columns of READING for this row's series."""
        supplied, file = self.supplied, self.files[-1]
        if not row.benchmark:
            raise ValueError("the benchmark has no name.")
        unit = self._unit_of(row)
        metric = row.metric or _METRICS.get(unit.base) or ("throughput" if unit.base.endswith("/s") else "value")
        hardware = row.hardware or supplied.hardware or row.vague_hardware or UNKNOWN_HARDWARE
        file.hardware.add(hardware)
        params = {name: flat(value) for name, value in {**supplied.params, **row.params}.items()}
        series = Series(
            supplied.suite or row.suite,
            row.benchmark,
            redact(encode_params(params)) if params else "{}",
            supplied.renamed_hardware.get(hardware, hardware),
            metric,
        )
        better = "higher" if metric in supplied.higher else row.better or direction_of(metric, unit.base)
        device = row.device if row.device in ("cpu", "cuda", "tpu") else None
        known = self.series.setdefault(
            series, {"series": len(self.series), "unit": unit.base, "better": better, "device": device}
        )
        if (known["unit"], known["better"]) != (unit.base, better):
            raise ValueError(
                f"{metric} of {Case(row.suite, row.benchmark, params).name} is in '{unit.base}' with {better} better, "
                f"and earlier in '{known['unit']}' with {known['better']} better. Give each a metric of its own."
            )
        return {
            "series": known["series"],
            "times": unit.times,
            "over": unit.over,
            "positive": bool(_NEVER_ZERO.fullmatch(metric)),
            "signed": unit.base not in ("s", "B") and not unit.base.endswith("/s"),
            "status": None if row.status == "ok" else row.status,
            "reason": redact(row.reason)[:_LONGEST_REASON] if row.reason else None,
        }

    def _unit_of(self, row: Row) -> Unit:
        units = self.supplied.units
        written = row.unit or units.get(row.metric or "") or (units.get("") if row.unit is None else "")
        if written is None:
            raise ValueError(
                f"{row.benchmark} has no unit, and none is guessed. Add it to the file, or give it with "
                f"--unit {f'{row.metric}=' if row.metric else ''}UNIT."
            )
        unit = parse_unit(written)
        if row.metric == LATENCY and unit.base.partition("/")[0] != "s":
            raise ValueError(f"the latency of {row.benchmark} is in '{written}'. Write a unit of time, such as ms.")
        if not unit.known:
            self.files[-1].kept_units.add(written)
        return unit

    def insert_points(self, query: str) -> None:
        """Convert and keep points. A number that cannot be a measurement, such as a time of -1, is a failure."""
        self.connection.execute(f"""
            INSERT INTO read_points BY NAME
            SELECT * EXCLUDE (number, times, "over", measured, positive, signed, status, reason),
                CASE WHEN measured THEN number * times / "over" END AS value,
                CASE WHEN NOT measured THEN coalesce(status, 'failed') END AS status,
                CASE WHEN NOT measured THEN coalesce(reason, 'the file has ' || coalesce(number::VARCHAR, 'no value'))
                END AS reason
            FROM (
                SELECT *, status IS NULL AND coalesce(
                    isfinite(number * times) AND (number > 0 OR NOT positive AND (number = 0 OR signed)), false
                ) AS measured
                FROM ({query})
            )
        """)

    def flush(self) -> None:
        columns = {"series": "INTEGER"} | dict.fromkeys((*Series._fields, "unit", "better", "device"), "VARCHAR")
        self.load("read_series", columns, (series._asdict() | details for series, details in self.series.items()))
        if self._points:
            self.insert_points(f"FROM {self._scan(_POINT, self._points)}")
            self._points = []

    def load(self, name: str, columns: Mapping[str, str], rows: Iterable[Mapping[str, Any]]) -> None:
        scan = self._scan(columns, (json.dumps(row, default=str) for row in rows))
        self.connection.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM {scan}")

    def _scan(self, columns: Mapping[str, str], lines: Iterable[str]) -> str:
        # By way of a file: DuckDB takes Python's own values one at a time, and imports pandas to look at them.
        path = self.scratch / "rows.jsonl"
        with path.open("w", encoding="utf-8") as file:
            longest = max((file.write(f"{line}\n") for line in lines), default=0)
        return (
            f"read_json({quoted(exact_pattern(path))}, format = 'newline_delimited', columns = {dict(columns)}, "
            f"hive_partitioning = false, maximum_object_size = {longest + (1 << 20)})"
        )


def _undated(path: Path) -> ImportedRun:
    """Known by its content, so that a copy with a later date is not a new run."""
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return ImportedRun(
        f"import-{content[:16]}", datetime.fromtimestamp(int(path.stat().st_mtime), UTC), None, None, None
    )
