"""The part of the history that the dashboard shows, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import duckdb

from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.findings import Series
from nightbench.analysis.history import STATUSES, Flags, Floats, History, Indices, at_columns, last_columns
from nightbench.analysis.noise import level_and_noise
from nightbench.paths import digest
from nightbench.records import Case, Run
from nightbench.runner.runs import REPRODUCTION
from nightbench.store import overview
from nightbench.store.history import load_history, missing_cases, on_branch

OUTCOMES = (*STATUSES, "missing")  # a case is missing if it was planned and has no outcome
OK, SKIPPED, MISSING = map(OUTCOMES.index, ("ok", "skipped", "missing"))

MOST_RUNS = 2000
_MOST_RELEASES = 50  # beyond the newest runs
_MOST_CELLS = 40_000_000  # series × runs: half a gigabyte of arrays
_RUNS_WITH_PLANS = 90


@dataclass(frozen=True)
class Results:
    history: History  # a case that broke has that status in all of its series
    cases: Sequence[Series]  # each with an empty metric
    decoded: Sequence[Case]
    case_of: Indices  # for each series
    outcomes: NDArray[np.int8]  # a row for each case and a column for each run: places in OUTCOMES
    on_track: Flags  # for each run: whether it is the tracked branch's, or a release
    own: Flags  # the points that make up each series' line: those on track, or all if it has none there
    settings: Sequence[overview.Setting]


def series_id(series: Series) -> str:
    return digest(*series)[:12]


def last_night(runs: Sequence[Run]) -> Run | None:
    """The newest nightly, or else the newest run."""
    real = [run for run in runs if run.branch != REPRODUCTION]
    return max(real, key=lambda run: (run.origin == "nightly", run.origin != "release", run.timestamp), default=None)


def on_track(runs: Sequence[Run], branch: str | None) -> list[Run]:
    """The branch's runs, with the releases."""
    own = set(on_branch(runs, branch))
    return [run for run in runs if run in own or run.origin == "release"]


def spreads(values: Floats) -> Floats:
    """Each series' noise as a share of its level, or NaN where it has too few points."""
    level, noise = level_and_noise(values)
    shares = np.full(level.shape, np.nan)
    np.divide(noise, np.abs(level), out=shares, where=level != 0)
    return shares


def newest(values: Floats, present: Flags) -> tuple[Indices, Floats]:
    """Each row's last column that is present, and its value there; -1 and NaN if there is none."""
    columns = last_columns(present, 1)
    return columns[:, 0], at_columns(values, columns)[:, 0]


def load_results(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], most_results: int) -> Results:
    """The newest runs that fit the limit, and the latest releases. `runs` are all the tracked ones."""
    shown = _shown(runs, overview.run_sizes(connection), most_results)
    history = _without_placeholders(load_history(connection, shown))
    numbers: dict[Series, int] = {}
    case_of = np.array([numbers.setdefault(one.whole_case, len(numbers)) for one in history.series], dtype=np.intp)
    outcomes = np.zeros((len(numbers), len(shown)), np.int8)
    if numbers:
        outcomes = np.maximum.reduceat(history.statuses, np.flatnonzero(np.diff(case_of, prepend=-1)))
    settings = overview.settings(connection, shown)
    _mark_missing(connection, shown, settings, numbers, outcomes)
    measured = np.isfinite(history.values)
    # A case that broke has a row for its latency alone.
    lost = (history.statuses == 0) & (outcomes[case_of] > OK) & np.logical_or.accumulate(history.statuses > 0, axis=1)
    history.statuses[lost] = outcomes[case_of][lost]
    track = set(on_track(shown, night.branch if (night := last_night(runs)) else None))
    tracked = np.array([run in track for run in shown], dtype=bool)
    own = (history.statuses > 0) & (tracked | ~(measured & tracked).any(axis=1, keepdims=True))
    overview.list_series(connection, history.series, case_of)
    return Results(history, list(numbers), [one.case for one in numbers], case_of, outcomes, tracked, own, settings)


def _shown(runs: Sequence[Run], sizes: dict[str, int], most_results: int) -> list[Run]:
    runs = [run for run in runs if run.id in sizes]
    most = min(MOST_RUNS, _MOST_CELLS // max(sizes.values(), default=1))
    totals = np.cumsum([sizes[run.id] for run in reversed(runs)])
    count = max(min(int((totals <= most_results).sum()), most), 1)
    return [run for run in runs[:-count] if is_release(run)][-_MOST_RELEASES:] + runs[-count:]


def _without_placeholders(history: History) -> History:
    """A failure is stored as a latency, also for a case that has other metrics only. That is no series."""
    valued = np.asarray(np.isfinite(history.values).any(axis=1))
    firsts = {one.whole_case: row for row, one in enumerate(history.series) if valued[row]}
    kept = np.ones(len(valued), dtype=bool)
    for row in np.flatnonzero(~valued).tolist():
        if (other := firsts.get(history.series[row].whole_case)) is not None:
            failed = (history.statuses[row] > OK) & (history.statuses[other] == 0)
            history.statuses[other, failed] = history.statuses[row, failed]
            kept[row] = False
    if kept.all():
        return history
    lists: dict[str, Any] = {
        name: list(compress(getattr(history, name), kept)) for name in ("series", "units", "better", "devices")
    }
    arrays = {name: getattr(history, name)[kept] for name in ("values", "statuses", "codes")}
    return replace(history, **lists, **arrays)


def _mark_missing(
    connection: duckdb.DuckDBPyConnection,
    runs: Sequence[Run],
    settings: Sequence[overview.Setting],
    cases: dict[Series, int],
    outcomes: NDArray[np.int8],
) -> None:
    """A plan names a kind of worker, which stands for the hardware that it had in that run, or last had."""
    columns = {run.id: column for column, run in enumerate(runs)}
    then = {(one.run_id, one.suite, one.worker): one.hardware for one in settings}
    lately = {(one.suite, one.worker): one.hardware for one in settings}
    for run_id, suite, worker, benchmark, params in missing_cases(connection, runs[-_RUNS_WITH_PLANS:]):
        hardware = then.get((run_id, suite, worker)) or lately.get((suite, worker), "")
        if (row := cases.get(Series(suite, benchmark, params, hardware, ""))) is not None:
            outcomes[row, columns[run_id]] = outcomes[row, columns[run_id]] or MISSING
