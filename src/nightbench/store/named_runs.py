"""The runs that go by one name, summed up as one side of the gate."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

lazy import duckdb

from nightbench.analysis.findings import Series
from nightbench.analysis.history import History
from nightbench.errors import InputError, suggest
from nightbench.records import BROKEN, SETUP, Better, Case, DeviceKind, Metric, Result, Run, Status
from nightbench.store.history import among, load_history, on_branch
from nightbench.store.schema import quoted

_NEAREST_RUNS = 60
_NEAREST_FULL_RUNS = 20  # for the series that no nightly measures
_MOST_SUGGESTED = 20


class _Row(NamedTuple):
    run_id: str
    status: Status
    reason: str | None
    metric: str
    value: float | None
    unit: str
    better: Better
    device: DeviceKind | None
    worker: str
    environment: str | None
    code_hash: str | None
    driver: str | None


@dataclass(frozen=True)
class NamedRuns:
    name: str
    runs: list[Run]  # oldest first
    repeats: Collection[str]  # the ids of those that repeat an earlier run

    @property
    def commit(self) -> str | None:
        return next((run.commit for run in reversed(self.runs) if run.commit), None)


def find_runs(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], name: str) -> NamedRuns | None:
    """The runs under a label that share its newest commit, or one run by its id with the runs that repeat it."""
    sources = dict(
        connection.execute("""
            SELECT run_id, body ->> 'from_run' AS source FROM notes WHERE kind = 'run' AND source IS NOT NULL
        """).fetchall()
    )
    if labelled := [run for run in runs if run.label == name]:
        commit = NamedRuns(name, labelled, ()).commit
        found = [run for run in labelled if run.commit in (commit, None)]
    else:
        found = []
        for run in runs:
            if run.id == name or any(sources.get(run.id) == one.id for one in found):
                found.append(run)
    ids = {run.id for run in found}
    return NamedRuns(name, found, {one for one in ids if sources.get(one) in ids}) if found else None


def require_runs(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], name: str) -> NamedRuns:
    if found := find_runs(connection, runs, name):
        return found
    labels = list(dict.fromkeys(run.label for run in reversed(runs) if run.label))[:_MOST_SUGGESTED]
    fix = suggest(name, labels) if labels else "`run` and `import` take --label."
    raise InputError(f"No run has the label or id '{name}'. {fix} `nightbench sql 'FROM runs'` lists the runs.")


def load_locks(connection: duckdb.DuckDBPyConnection, side: NamedRuns) -> list[tuple[str, dict[str, Any]]]:
    """The run and the body of each of the side's locks, oldest first."""
    ids = ", ".join(quoted(run.id) for run in side.runs)
    query = f"SELECT run_id, body FROM notes WHERE kind = 'lock' AND run_id IN ({ids}) ORDER BY written_at"
    return [(run_id, json.loads(body)) for run_id, body in connection.execute(query).fetchall()]


def load_outcomes(
    connection: duckdb.DuckDBPyConnection, side: NamedRuns, *, is_baseline: bool
) -> tuple[dict[Series, Result], dict[str, str]]:
    """Each case's outcome over the side's runs, and why each suite that could not start did not.

    A metric's samples are its value in each run. A result names its run in its context, and has a commit only if
    it was built from exactly that.
    """
    by_case: dict[Series, list[_Row]] = {}
    setups = {}
    for suite, benchmark, params, hardware, *rest in connection.execute(f"""
        SELECT suite, benchmark, params, coalesce(hardware, ''), run_id, status, reason, metric,
            CASE WHEN status = 'ok' AND isfinite(value) THEN value END, coalesce(unit, ''), better, device, worker,
            environment, code_hash, context ->> 'driver'
        FROM results WHERE {among(side.runs)} ORDER BY timestamp, run_id, metric
    """).fetchall():
        row = _Row(*rest)
        if benchmark == SETUP:
            setups[suite] = f"the suite's set-up {row.status}: {row.reason}"
        else:
            by_case.setdefault(Series(suite, benchmark, params, hardware, ""), []).append(row)
    commits = {lock["id"]: lock["commit"] for _, lock in load_locks(connection, side) if not lock["interpreter"]}
    # A repeat on some other machine does not make that machine required.
    wanted = (item for item in by_case.items() if not is_baseline or item[1][0].run_id not in side.repeats)
    return {case: _outcome(case.case, case.hardware, rows, commits, is_baseline) for case, rows in wanted}, setups


def load_gaps(connection: duckdb.DuckDBPyConnection, side: NamedRuns, outcomes: Collection[Series]) -> dict[str, str]:
    """The suites of which the side lacks something that it meant to measure, each with what that is."""
    ids = ", ".join(quoted(run.id) for run in side.runs)
    planned = set(
        connection.execute(f"""
            SELECT suite, benchmark, params FROM plans WHERE run_id IN ({ids})
            EXCEPT SELECT suite, benchmark, params FROM results
            WHERE {among(side.runs)} AND benchmark = {quoted(SETUP)} AND status = 'skipped'
        """).fetchall()
    )
    cases = {key for key in planned if key[1] != SETUP}
    lacking = Counter(suite for suite, _, _ in cases - {case[:3] for case in outcomes})
    unlisted = {suite for suite, _, _ in planned} - {suite for suite, _, _ in cases}
    gaps = {suite: f"has no outcome for {count:,} of its planned cases" for suite, count in lacking.items()}
    return gaps | dict.fromkeys(unlisted, "could not run it")


def load_noise_history(
    connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], sides: Sequence[NamedRuns], suites: Collection[str]
) -> History:
    """The other runs that are nearest in time to the last side, on the branch that most runs follow."""
    taken = {run.id for side in sides for run in side.runs}
    # Labelled runs since the baseline are other candidates, whose changes are no measure of noise.
    since = min(side.runs[0].timestamp for side in sides)
    others = [run for run in runs if run.id not in taken and not (run.label and run.timestamp >= since)]
    branches = Counter(run.branch for run in others if run.origin != "import").most_common(1)
    tracked = {run.id for run in on_branch(others, branches[0][0] if branches else None)}
    moment = sides[-1].runs[0].timestamp
    nearest = sorted(
        (run for run in others if run.id in tracked or run.origin == "release"),
        key=lambda run: abs(run.timestamp - moment),
    )
    full = [run for run in nearest if run.profile == "full" or run.origin == "import"]
    chosen = {run.id for run in nearest[:_NEAREST_RUNS] + full[:_NEAREST_FULL_RUNS]}
    of_suites = f"suite IN ({', '.join(map(quoted, suites)) or 'NULL'})"
    return load_history(connection, [run for run in others if run.id in chosen], of_suites)


def _outcome(case: Case, hardware: str, rows: list[_Row], commits: dict[str, str | None], is_baseline: bool) -> Result:
    tried = [row for row in rows if row.status != "skipped"] or rows
    last = tried[-1]
    # Values from other packages or other benchmark code are not repeats of the same measurement.
    tried = [row for row in tried if (row.environment, row.code_hash) == (last.environment, last.code_hash)]
    by_metric: dict[str, list[_Row]] = {}
    for row in rows if is_baseline and all(row.value is None for row in tried) else tried:
        if row.value is not None:
            by_metric.setdefault(row.metric, []).append(row)
    metrics = []
    for name, found in by_metric.items():
        values = [row.value for row in found if row.value is not None and row.unit == found[-1].unit]
        metrics.append(Metric(name, median(values), found[-1].unit, found[-1].better, values))
    # A baseline that ever worked counts. A candidate's last try counts, but no retry makes up for a wrong output.
    latest = [row for row in tried if row.run_id == last.run_id]
    fault = next((row for row in tried if row.status == "incorrect"), None)
    if not fault and all(row.value is None for row in latest):
        fault = next((row for row in latest if row.status in BROKEN), last)
    shown = last._replace(status="ok", reason=None) if not fault or (is_baseline and metrics) else fault
    return Result(
        case=case,
        hardware=hardware,
        status=shown.status,
        reason=shown.reason,
        metrics=metrics,
        device=last.device,
        worker=last.worker,
        environment=last.environment,
        commit=commits.get(last.environment or ""),
        code_hash=last.code_hash,
        context={"run": shown.run_id, "driver": last.driver},
    )
