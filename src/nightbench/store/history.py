"""Tracked results as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np

from nightbench.analysis.findings import Series
from nightbench.analysis.history import STATUSES, History
from nightbench.errors import InputError
from nightbench.records import SETUP, Run
from nightbench.store.schema import quoted

if TYPE_CHECKING:
    import duckdb

MOST_CELLS = 100_000_000  # 1.3 GB of arrays
_SERIES = ", ".join(Series._fields)
_EPOCH = datetime.fromtimestamp(0, UTC)


def tracked_runs(connection: duckdb.DuckDBPyConnection) -> list[Run]:
    """The runs that make up history, on every branch, oldest first."""
    rows = connection.execute("""
        SELECT run_id, epoch_us(timestamp), origin, profile, label, commit, branch FROM runs
        WHERE coalesce(origin, '') NOT IN ('compare', 'bisect') ORDER BY timestamp, run_id
    """).fetchall()
    names = ("origin", "profile", "label", "commit", "branch")
    return [
        Run(id=run_id, timestamp=_EPOCH + timedelta(microseconds=at), **dict(zip(names, rest, strict=True)))
        for run_id, at, *rest in rows
    ]


def on_branch(runs: Sequence[Run], branch: str | None) -> list[Run]:
    """The branch's own runs, with those that were imported or have no branch."""
    return [run for run in runs if run.branch in (branch, None) or run.origin == "import"]


def among(runs: Sequence[Run]) -> str:
    """A SQL condition for the rows of these runs. The times let DuckDB skip the rest of the history unread."""
    if not runs:
        return "false"
    first, last = (quoted(pick(run.timestamp for run in runs).isoformat()) for pick in (min, max))
    return f"timestamp BETWEEN {first} AND {last} AND run_id IN ({', '.join(quoted(run.id) for run in runs)})"


def load_history(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], where: str = "true") -> History:
    """Every series of these runs, sorted. `where` is a SQL condition on the view `results`."""
    run_ids = f"[{', '.join(quoted(run.id) for run in runs)}]::VARCHAR[]"
    statuses = " ".join(f"WHEN '{status}' THEN {place}" for place, status in enumerate(STATUSES) if status)
    rows = f"""(
        FROM results
        JOIN (SELECT unnest({run_ids}) AS run_id, unnest(range({len(runs)}))::INTEGER AS run) USING (run_id)
        WHERE {among(runs)} AND benchmark != {quoted(SETUP)} AND ({where})
    )"""
    named = connection.execute(f"""
        SELECT {_SERIES}, hash({_SERIES}), arg_max(unit, run) FILTER (value IS NOT NULL),
            arg_max(better, run) FILTER (value IS NOT NULL), arg_max(device, run),
            hash(arg_max(unit, run) FILTER (value IS NOT NULL))
        FROM {rows} GROUP BY {_SERIES} ORDER BY {_SERIES}
    """).fetchall()
    points = connection.execute(f"""
        SELECT hash({_SERIES}) AS series, run, hash(unit) AS unit,
            (CASE status {statuses} ELSE 0 END)::TINYINT AS status,
            CASE WHEN status = 'ok' AND isfinite(value) THEN value ELSE 'NaN'::DOUBLE END AS value,
            (CASE WHEN code_hash IS NULL THEN 0 ELSE hash(code_hash) % 4294967295 + 1 END)::UINTEGER AS code
        FROM {rows}
    """).fetchnumpy()
    hashes = np.array([row[5] for row in named], dtype=np.uint64)
    order = np.argsort(hashes)
    places = order[np.searchsorted(hashes[order], np.asarray(points["series"]))], np.asarray(points["run"])
    shape = len(named), len(runs)
    if len(named) * len(runs) > MOST_CELLS:
        raise InputError(
            f"{len(named):,} series over {len(runs):,} runs is past the limit of {MOST_CELLS:,} series × runs. "
            "Take fewer, and check that the results of one run share one timestamp."
        )
    history = History(
        series=[Series(*(part or "" for part in row[:5])) for row in named],
        units=[row[6] or "" for row in named],
        better=[row[7] or "lower" for row in named],
        devices=[row[8] for row in named],
        runs=runs,
        values=np.full(shape, np.nan),
        statuses=np.zeros(shape, np.int8),
        codes=np.zeros(shape, np.uint32),
    )
    # Values in a unit that the series no longer has cannot be compared with the rest.
    comparable = np.array([row[9] for row in named], dtype=np.uint64)[places[0]] == points["unit"]
    history.values[places] = np.where(comparable, points["value"], np.nan)
    history.statuses[places], history.codes[places] = points["status"], points["code"]
    return history
