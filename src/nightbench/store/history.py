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
        CREATE OR REPLACE TEMP TABLE history_series AS
        SELECT {_SERIES}, arg_max(unit, run) FILTER (value IS NOT NULL) AS last_unit,
            arg_max(better, run) FILTER (value IS NOT NULL), arg_max(device, run),
            hash({_SERIES}) AS series, row_number() OVER (ORDER BY {_SERIES}) - 1 AS place
        FROM {rows} GROUP BY {_SERIES};
        FROM history_series ORDER BY place
    """).fetchall()
    shape = len(named), len(runs)
    if len(named) * len(runs) > MOST_CELLS:
        raise InputError(
            f"{len(named):,} series over {len(runs):,} runs is past the limit of {MOST_CELLS:,} series × runs. "
            "Take fewer, and check that the results of one run share one timestamp."
        )
    # Values in a unit that the series no longer has cannot be compared with the rest.
    points = connection.execute(f"""
        SELECT place * {len(runs)} + run AS cell, (CASE status {statuses} ELSE 0 END)::TINYINT AS status,
            CASE WHEN status = 'ok' AND isfinite(value) AND unit IS NOT DISTINCT FROM last_unit THEN value
                ELSE 'NaN'::DOUBLE END AS value,
            (CASE WHEN code_hash IS NULL THEN 0 ELSE hash(code_hash) % 4294967295 + 1 END)::UINTEGER AS code
        FROM {rows} AS point JOIN (SELECT series, place, last_unit FROM history_series)
            ON series = hash({_SERIES})
    """).fetchnumpy()
    history = History(
        series=[Series(*(part or "" for part in row[:5])) for row in named],
        units=[row[5] or "" for row in named],
        better=[row[6] or "lower" for row in named],
        devices=[row[7] for row in named],
        runs=runs,
        values=np.full(shape, np.nan),
        statuses=np.zeros(shape, np.int8),
        codes=np.zeros(shape, np.uint32),
    )
    # Two kinds of worker with the same hardware can both measure a series. The lower value and `ok` then count.
    cells = np.asarray(points["cell"])
    np.fmin.at(history.values.ravel(), cells, np.asarray(points["value"]))
    history.statuses.ravel()[cells] = len(STATUSES)
    np.minimum.at(history.statuses.ravel(), cells, np.asarray(points["status"]))
    history.codes.ravel()[cells] = points["code"]
    return history
