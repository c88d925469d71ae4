"""The columns of a record file, and the way between them and the plain records."""

import glob
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.records import LATENCY, Case, Metric, Note, Result, Run, encode_params

FORMAT = 1
MEASUREMENT = "measurement"

RUN_COLUMNS = {
    "run_id": "VARCHAR",
    "timestamp": "TIMESTAMPTZ",
    "origin": "VARCHAR",
    "profile": "VARCHAR",
    "label": "VARCHAR",
    "commit": "VARCHAR",
    "branch": "VARCHAR",
}
# Those that carry the name of a field of Result.
_RESULT_COLUMNS = {
    "hardware": "VARCHAR",
    "status": "VARCHAR",
    "reason": "VARCHAR",
    "device": "VARCHAR",
    "worker": "VARCHAR",
    "host": "VARCHAR",
    "environment": "VARCHAR",
    "code_hash": "VARCHAR",
    "purpose": "VARCHAR",
    "side": "VARCHAR",
    "process": "INTEGER",
    "attempt": "INTEGER",
    "measured_at": "TIMESTAMPTZ",
    "duration": "DOUBLE",
    "log": "VARCHAR",
}
MEASUREMENT_COLUMNS = {
    "suite": "VARCHAR",
    "benchmark": "VARCHAR",
    "params": "VARCHAR",
    "metric": "VARCHAR",
    "value": "DOUBLE",
    "unit": "VARCHAR",
    "better": "VARCHAR",
    **_RESULT_COLUMNS,
    "context": "VARCHAR",
}
NOTE_COLUMNS = {"kind": "VARCHAR", "key": "VARCHAR", "written_at": "TIMESTAMPTZ", "body": "VARCHAR"}
COLUMNS = {
    "format": "INTEGER",
    "part": "BIGINT",  # names one write, so that its rows count once however many files hold them
    **RUN_COLUMNS,
    **MEASUREMENT_COLUMNS,
    "samples": "DOUBLE[]",
    "warmup": "DOUBLE[]",
    **NOTE_COLUMNS,
}

SERIES_HASH = "hash(suite, benchmark, params, hardware, metric)"

Row = dict[str, Any]


@dataclass
class RunRecords:
    """All that is stored of one run, oldest first."""

    run: Run
    results: list[Result] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def tracked(self) -> list[Result]:
        """The last attempt at each tracked case, for each kind of worker."""
        tracking = sorted((r for r in self.results if r.purpose == "tracking"), key=lambda result: result.attempt)
        return list({(result.case, result.worker): result for result in tracking}.values())

    def note(self, kind: str, key: str = "") -> Any:
        """The body of the newest such note, or None."""
        return next((note.body for note in reversed(self.notes) if (note.kind, note.key) == (kind, key)), None)


def new_part() -> int:
    return secrets.randbits(63)


def quoted(text: str) -> str:
    """A SQL string literal, for the places that take no bound parameter."""
    return "'" + text.replace("'", "''") + "'"


def texts(values: Iterable[str]) -> str:
    """What goes between the brackets of an IN."""
    return ", ".join(map(quoted, dict.fromkeys(values))) or "NULL"


def exact_pattern(path: Path) -> str:
    """DuckDB takes a file's name for a pattern. This one matches that file alone."""
    return glob.escape(str(path.absolute()))


def listed(values: Iterable[str]) -> str:
    """A SQL list of strings. It is one literal, which DuckDB parses many times faster than a literal for each."""
    return f"from_json({quoted(json.dumps(list(values)))}, '[\"VARCHAR\"]')"


def to_rows(part: int, run: Run | None, records: Iterable[Result | Note]) -> Iterator[Row]:
    shared: Row = {"format": FORMAT, "part": part, "run_id": run.id if run else f"note-{part:016x}"}
    if run:
        shared |= {name: getattr(run, name) for name in RUN_COLUMNS if name != "run_id"}
    for record in records:
        if isinstance(record, Note):
            yield shared | vars(record) | {"body": json.dumps(record.body)}
        else:
            yield from (shared | row for row in _result_rows(record))


def _result_rows(result: Result) -> Iterator[Row]:
    row = {name: getattr(result, name) for name in _RESULT_COLUMNS} | {
        "kind": MEASUREMENT,
        "suite": result.case.suite,
        "benchmark": result.case.benchmark,
        "params": encode_params(result.case.params),
        "context": json.dumps(dict(result.context)) if result.context else None,
    }
    if result.commit:
        row["commit"] = result.commit
    if not result.metrics:
        yield row | {"metric": LATENCY, "unit": "s", "better": "lower"}
    for metric in result.metrics:
        yield row | {
            "metric": metric.name,
            "value": metric.value,
            "unit": metric.unit,
            "better": metric.direction,
            "samples": list(metric.samples),
            "warmup": list(metric.warmup),
        }


def from_rows(rows: list[Row]) -> RunRecords:
    first = min(rows, key=lambda row: row["kind"] == MEASUREMENT)
    records = RunRecords(Run(id=first["run_id"], **{name: first[name] for name in RUN_COLUMNS if name != "run_id"}))
    identity = ("part", "suite", "benchmark", "params", "hardware", "status", "purpose", "side", "process", "attempt")
    by_result: dict[tuple[Any, ...], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["written_at"] or row["measured_at"] or row["timestamp"]):
        if row["kind"] == MEASUREMENT:
            by_result.setdefault(tuple(row[name] for name in identity), []).append(row)
        else:
            records.notes.append(Note(row["kind"], row["key"], json.loads(row["body"]), row["written_at"]))
    records.results = [_result(group, records.run) for group in by_result.values()]
    return records


def _result(rows: list[Row], run: Run) -> Result:
    first: Mapping[str, Any] = rows[0]
    return Result(
        case=Case.decode(first["suite"], first["benchmark"], first["params"]),
        commit=None if first["commit"] == run.commit else first["commit"],
        context=json.loads(first["context"] or "{}"),
        metrics=[
            Metric(row["metric"], row["value"], row["unit"], row["better"], row["samples"] or (), row["warmup"] or ())
            for row in rows
            if row["value"] is not None
        ],
        **{name: first[name] for name in _RESULT_COLUMNS},
    )
