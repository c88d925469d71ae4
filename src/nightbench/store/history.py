"""Tracked results as arrays."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
lazy import duckdb

from nightbench.analysis.findings import Series
from nightbench.analysis.history import STATUSES, History
from nightbench.errors import InputError
from nightbench.records import SETUP, Run
from nightbench.store.schema import listed, quoted, texts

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
    """A SQL condition for the rows of these runs."""
    return f"{_during(runs)} AND run_id IN ({texts(run.id for run in runs)})"


def _during(runs: Sequence[Run]) -> str:
    """It lets DuckDB skip the rest of the history unread."""
    if not runs:
        return "false"
    first, last = (quoted(pick(run.timestamp for run in runs).isoformat()) for pick in (min, max))
    return f"timestamp BETWEEN {first} AND {last}"


def missing_cases(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> Iterator[tuple[str, ...]]:
    """These runs' rows of the view `missing`: run, suite, worker, benchmark and parameters."""
    of_runs = f"run_id IN ({texts(run.id for run in runs)})"
    # Unpacking a plan takes far longer than counting it, and most runs are whole.
    short = connection.execute(f"""
        SELECT run_id FROM (
            SELECT run_id, suite, worker, json_array_length(body, 'cases') AS planned FROM stored.plans WHERE {of_runs}
        ) LEFT JOIN (
            SELECT run_id, suite, worker, count(DISTINCT hash(benchmark, params)) AS done
            FROM results WHERE {among(runs)} AND benchmark != {quoted(SETUP)} GROUP BY ALL
        ) USING (run_id, suite, worker) WHERE planned > coalesce(done, 0)
        UNION
        SELECT run_id FROM notes WHERE kind = 'run' AND {of_runs} AND json_array_length(body, 'jobs') > (
            SELECT count(DISTINCT (suite, worker)) FROM stored.plans AS listed WHERE listed.run_id = notes.run_id
        )
    """).fetchall()
    for run in (run for run in runs if (run.id,) in short):
        yield from connection.execute(f"""
            SELECT run_id, suite, worker, benchmark, params FROM (FROM plans WHERE run_id = {quoted(run.id)})
            ANTI JOIN (FROM results WHERE {among([run])}) USING (run_id, suite, worker, benchmark, params)
        """).fetchall()


def load_history(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], where: str = "true") -> History:
    """Every series of these runs, sorted. `where` is a SQL condition on the view `results`."""
    statuses = " ".join(f"WHEN '{status}' THEN {place}" for place, status in enumerate(STATUSES) if status)

    def rows(numbers: Sequence[int]) -> str:
        chosen = [runs[number] for number in numbers]
        numbered = f"SELECT unnest({listed(run.id for run in chosen)}) AS run_id, unnest({list(numbers)}::INT[]) AS run"
        return f"""(
            FROM stored.results JOIN ({numbered}) USING (run_id)
            WHERE {_during(chosen)} AND benchmark != {quoted(SETUP)} AND ({where})
        )"""

    # Most series were last measured in the same run, so their names need not be read from the others.
    every = rows(range(len(runs)))
    last_runs = connection.execute(f"""
        SELECT DISTINCT coalesce(max(run) FILTER (value IS NOT NULL), max(run)) FROM {every} GROUP BY series
    """).fetchall()
    named = connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE history_series AS
        SELECT {_SERIES}, arg_max(unit, run) FILTER (value IS NOT NULL) AS last_unit,
            arg_max(better, run) FILTER (value IS NOT NULL), arg_max(device, run),
            series, row_number() OVER (ORDER BY {_SERIES}) - 1 AS place
        FROM {rows([run for (run,) in last_runs])} GROUP BY {_SERIES}, series;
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
        FROM {every} JOIN (SELECT series, place, last_unit FROM history_series) USING (series)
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
