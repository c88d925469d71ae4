"""What the dashboard reads from the store, beside findings and series."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import duckdb

from nightbench.analysis.findings import Series
from nightbench.analysis.history import Floats, Indices
from nightbench.records import SETUP, Run
from nightbench.store.history import among
from nightbench.store.index import samples_of
from nightbench.store.schema import listed, quoted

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


def run_files(connection: duckdb.DuckDBPyConnection) -> dict[str, list[str]]:
    """The files that hold each run. While they stay the same, so do its records."""
    query = (
        "SELECT run_id, list_sort(list(file)) FROM stored.files WHERE run_id IN (SELECT run_id FROM runs) GROUP BY 1"
    )
    return dict(connection.execute(query).fetchall())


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


def list_series(connection: duckdb.DuckDBPyConnection, series: Sequence[Series], cases: NDArray[np.intp]) -> None:
    """Give the series and their cases the numbers by which the queries below name them."""
    # As text, since Arrow and DuckDB import pandas to look at Python's values, which takes longer than a small build.
    columns = (f"unnest({listed(getattr(one, name) for one in series)}) AS {name}" for name in Series._fields)
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE listed AS SELECT {", ".join(columns)}, unnest(range({len(series)})) AS number,
            unnest({quoted(str(cases.tolist()))}::INT[]) AS case_number
    """)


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
    ids = listed(run.id for run in runs)
    found = connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE sampled AS
        SELECT run, number, arg_max(len(samples), attempt) AS taken, arg_max(samples[:{MOST_SAMPLES}], attempt) AS kept
        FROM {samples_of(connection, (run.id for run in runs))} JOIN listed USING ({_CASE}, metric)
        JOIN (SELECT unnest({ids}) AS run_id, unnest(range({len(runs)})) AS run) USING (run_id)
        WHERE purpose = 'tracking' AND len(samples) > 0 GROUP BY run, number ORDER BY run, number;
        SELECT run, number, taken, len(kept) FROM sampled
    """).fetchnumpy()
    found |= connection.execute("SELECT unnest(kept) AS value FROM sampled").fetchnumpy()
    return Samples._make(map(np.asarray, found.values()))
