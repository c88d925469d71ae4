"""What the dashboard reads from the store, beside findings and series."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightbench.analysis.findings import Series
from nightbench.analysis.history import Floats, Indices
from nightbench.records import SETUP, Run
from nightbench.store.history import among
from nightbench.store.schema import quoted

if TYPE_CHECKING:
    import duckdb

MOST_SAMPLES = 200  # of one result
_LONGEST_REASON = 300
_LONGEST_LOG = 3000
_CASE = "suite, benchmark, params, hardware"


class Setting(NamedTuple):
    """Where one run measured one suite on one kind of hardware."""

    run_id: str
    suite: str
    hardware: str
    worker: str
    requirements: str
    python: str | None
    context: dict[str, Any]


class Samples(NamedTuple):
    """The samples of several results, end to end, in the order of their runs."""

    columns: Indices  # places among the runs that were asked for
    rows: Indices  # places among the listed series
    taken: Indices
    kept: Indices
    values: Floats


def run_sizes(connection: duckdb.DuckDBPyConnection) -> dict[str, int]:
    return dict(connection.execute("SELECT run_id, count(*) FROM results GROUP BY run_id").fetchall())


def settings(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> list[Setting]:
    """Oldest first."""
    rows = connection.execute(f"""
        SELECT run_id, suite, hardware, worker, coalesce(requirements, ''), python, coalesce(context, '{{}}')
        FROM (
            SELECT timestamp, run_id, suite, hardware, max(worker) AS worker, max(environment) AS environment,
                any_value(context) FILTER (status = 'ok') AS context
            FROM results WHERE {among(runs)} AND benchmark != {quoted(SETUP)} GROUP BY ALL
        ) LEFT JOIN (
            SELECT DISTINCT ON (environment) environment, requirements, python FROM environments
        ) USING (environment)
        ORDER BY timestamp, run_id
    """).fetchall()
    return [Setting._make((*row[:-1], json.loads(row[-1]))) for row in rows]


def missing_cases(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> Iterator[tuple[str, ...]]:
    """Run, suite, worker, benchmark and parameters of the cases that were planned and have no outcome."""
    # Unpacking a plan takes far longer than counting it, and most runs are whole.
    short = connection.execute(f"""
        SELECT DISTINCT run_id FROM (
            SELECT run_id, body ->> 'suite' AS suite, body ->> 'worker' AS worker,
                json_array_length(body, 'cases') AS planned
            FROM notes WHERE kind = 'plan' AND run_id IN ({", ".join(quoted(run.id) for run in runs) or "NULL"})
        ) LEFT JOIN (
            SELECT run_id, suite, worker, count(DISTINCT hash(benchmark, params)) AS done
            FROM results WHERE {among(runs)} AND benchmark != {quoted(SETUP)} GROUP BY ALL
        ) USING (run_id, suite, worker) WHERE planned > coalesce(done, 0)
    """).fetchall()
    for run in (run for run in runs if (run.id,) in short):
        yield from connection.execute(f"""
            SELECT run_id, suite, worker, benchmark, params FROM (FROM plans WHERE run_id = {quoted(run.id)})
            ANTI JOIN (FROM results WHERE {among([run])}) USING (run_id, suite, worker, benchmark, params)
        """).fetchall()


def list_series(connection: duckdb.DuckDBPyConnection, series: Sequence[Series], cases: NDArray[np.intp]) -> None:
    """Give the series and their cases the numbers by which the queries below name them."""
    columns = {name: pa.array([getattr(one, name) for one in series], pa.string()) for name in Series._fields}
    connection.register("listed", pa.table(columns | {"number": np.arange(len(series)), "case_number": cases}))


def reasons(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> dict[str, list[tuple[str, list[int]]]]:
    """For each run, each reason with the cases that it was given for."""
    return _texts(connection, runs, f"reason[:{_LONGEST_REASON}]")


def logs(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> dict[str, list[tuple[str, list[int]]]]:
    """As reasons, with the ends of the logs."""
    return _texts(connection, runs, f"right(log, {_LONGEST_LOG})")


def _texts(
    connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], text: str
) -> dict[str, list[tuple[str, list[int]]]]:
    found: dict[str, list[tuple[str, list[int]]]] = {}
    for run_id, words, cases in connection.execute(f"""
        SELECT run_id, text, list_sort(list(DISTINCT case_number))
        FROM (SELECT run_id, {_CASE}, {text} AS text FROM results WHERE {among(runs)} AND text != '')
        JOIN (SELECT DISTINCT {_CASE}, case_number FROM listed) USING ({_CASE}) GROUP BY ALL ORDER BY ALL
    """).fetchall():
        found.setdefault(run_id, []).append((words, cases))
    return found


def samples(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> Samples:
    """Of each result's last attempt. The connection must have the view `samples`."""
    ids = f"[{', '.join(quoted(run.id) for run in runs)}]::VARCHAR[]"
    table = connection.sql(f"""
        SELECT run, number, attempt, len(samples) AS taken, samples AS kept
        FROM samples JOIN listed USING ({_CASE}, metric)
        JOIN (SELECT unnest({ids}) AS run_id, unnest(range({len(runs)})) AS run) USING (run_id)
        WHERE {among(runs)} AND purpose = 'tracking' AND len(samples) > 0
    """).to_arrow_table()
    columns, rows, attempts, taken = (table[name].to_numpy() for name in ("run", "number", "attempt", "taken"))
    order = np.lexsort((attempts, rows, columns))
    order = order[(np.diff(columns[order], append=-1) != 0) | (np.diff(rows[order], append=-1) != 0)]
    kept = table["kept"].take(order)
    if taken.max(initial=0) > MOST_SAMPLES:
        kept = pc.list_slice(kept, 0, MOST_SAMPLES)
    values = pc.list_flatten(kept).to_numpy()
    return Samples(columns[order], rows[order], taken[order], np.minimum(taken[order], MOST_SAMPLES), values)
