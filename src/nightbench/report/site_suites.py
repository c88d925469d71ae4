"""The dashboard's summary of each suite, by the grouping and the arithmetic of `nightbench speedup`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nightbench.analysis import speedup
from nightbench.analysis.history import Flags, Indices, last_columns
from nightbench.analysis.speedup import Baseline, Estimate, Point
from nightbench.errors import InputError
from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY
from nightbench.report.site_results import OK, OUTCOMES, SKIPPED, Results
from nightbench.report.speedup_groups import AXES, Group, Member, Request, group_members

_METRICS = (LATENCY, COMPILE_TIME, PEAK_MEMORY)
# Trends cover fewer runs on a large store, so that they take a few seconds at most.
_MOST_POINTS = 200_000
_FEWEST_RUNS, _MOST_RUNS = 10, 90
_MOST_LEFT_OUT = 50
_MOST_NAMED = 4
_WHOLE_SUITE = "all cases"

Groups = Sequence[tuple[Group, Mapping[int, Member]]]  # the members by their cases' numbers


def suite_summaries(results: Results, groups: Groups) -> list[dict[str, Any]]:
    """One for each suite, hardware and mode."""
    rows: dict[str, dict[int, int]] = {metric: {} for metric in _METRICS}
    for row, (series, case) in enumerate(zip(results.history.series, results.case_of.tolist(), strict=True)):
        if series.metric in rows:
            rows[series.metric][case] = row
    length = min(max(_MOST_POINTS // max(sum(map(len, rows.values())), 1), _FEWEST_RUNS), _MOST_RUNS)
    summaries = [_summary(results, group, members, rows, length) for group, members in groups]
    return sorted(summaries, key=lambda one: (one["suite"], one["hardware"], one["mode"]))


def grouped(results: Results) -> Iterator[tuple[Group, dict[int, Member]]]:
    """Cases that have nothing to be compared with make groups without a baseline."""
    members = {
        number: Member(case, one.params, one.hardware, False, None, None, 0)
        for number, (case, one) in enumerate(zip(results.decoded, results.cases, strict=True))
    }
    numbers = {id(member): number for number, member in members.items()}
    with suppress(InputError):  # no case has a backend
        for group, compared in group_members(list(members.values()), Request()).items():
            if len({one.backend for one in compared}) > 1:
                yield group, {numbers[id(one)]: members.pop(numbers[id(one)]) for one in compared}
    alone: dict[Group, dict[int, Member]] = {}
    for number, one in members.items():
        one.key = (one.model, one.case.benchmark + one.params)
        alone.setdefault(Group(one.case.suite, one.hardware, one.mode, ""), {})[number] = one
    for group, rest in alone.items():
        names = {next((str(one.case.params[a]) for a in AXES if a in one.case.params), "") for one in rest.values()}
        for one in rest.values():
            one.backend = (min(names) if len(names) == 1 else "") or _WHOLE_SUITE
        yield group, rest


def _summary(
    results: Results, group: Group, members: Mapping[int, Member], rows: Mapping[str, Mapping[int, int]], length: int
) -> dict[str, Any]:
    cases = np.fromiter(members, np.intp)
    window, current = _columns(results, cases, length)
    outcomes = results.outcomes[cases][:, window]
    backends = sorted({one.backend for one in members.values()}, key=lambda name: (name != group.baseline, name))
    times = [results.history.runs[column].timestamp for column in window]
    table, passing = [], []
    for name in backends:
        own = np.array([one.backend == name for one in members.values()])
        passed, tried = outcomes[own] == OK, (outcomes[own] > 0) & (outcomes[own] != SKIPPED)
        counts = zip(times, passed.sum(axis=0).tolist(), tried.sum(axis=0).tolist(), strict=True)
        passing += [[time, name, good / total] for time, good, total in counts if total]
        skipped = (outcomes[own] == SKIPPED)[current[own]].sum()
        table.append(
            {"name": name, "passed": passed[current[own]].sum(), "tried": tried[current[own]].sum(), "skipped": skipped}
        )
    when = [times[place] for place in np.flatnonzero(current.any(axis=0))]
    summary: dict[str, Any] = group._asdict() | {"backends": table, "first": times[0], "from": when[0], "to": when[-1]}
    summary["nightly"] = results.history.runs[window[-1]].origin == "nightly"
    names = sorted(
        {one.key[0] for one, ran in zip(members.values(), np.asarray(outcomes.any(axis=1)), strict=True) if ran}
    )
    summary |= {"benchmarks": len(names), "some": names[:_MOST_NAMED]}
    summary["measures"] = {"passing": {"trend": passing}}
    for metric in _METRICS:
        points, latest = _points(results, members, rows[metric], window, current)
        if not any(point.estimate for point in points):
            continue
        if metric != LATENCY:
            # Against ones, a geomean of ratios is the geomean of the values themselves.
            ones = (Point(times[0], "", "", one.key, "ok", Estimate(1, math.nan)) for one in members.values())
            now = past = Baseline(ones, "", "latest", higher=True)
        elif group.baseline:
            now, past = Baseline(latest, group.baseline, "latest"), Baseline(points, group.baseline, "latest")
        else:
            now = past = Baseline(points, backends[0], "oldest")
        summary["measures"][metric] = _geomeans(points, latest, now, past, backends)
    return summary


def _columns(results: Results, cases: Indices, length: int) -> tuple[Indices, Flags]:
    """The runs of the trend, and for each case the one of them that is its present state.

    Where there are nightlies, they alone count, and the present is the last. Otherwise it is each case's last run.
    """
    present = results.outcomes[cases] > 0
    ran = present.any(axis=0)
    nightly = ran & results.on_track & np.array([run.origin == "nightly" for run in results.history.runs])
    window = np.flatnonzero(next(runs for runs in (nightly, ran & results.on_track, ran) if runs.any()))[-length:]
    last = len(window) - 1 if nightly.any() else last_columns(present[:, window], 1)
    return window, present[:, window] & (np.arange(len(window)) == last)


def _points(
    results: Results, members: Mapping[int, Member], rows: Mapping[int, int], window: Indices, current: Flags
) -> tuple[list[Point], list[Point]]:
    """All of one metric's points, and the present ones as if they were of one run."""
    runs = [results.history.runs[column] for column in window]
    points, latest = [], []
    for (case, member), is_current in zip(members.items(), current.tolist(), strict=True):
        if case not in rows:
            continue
        cells = (array[rows[case], window].tolist() for array in (results.history.values, results.history.statuses))
        for run, value, status, now in zip(runs, *cells, is_current, strict=True):
            if status:
                estimate = Estimate(value, math.nan) if value > 0 else None
                points.append(Point(run.timestamp, run.id, member.backend, member.key, str(OUTCOMES[status]), estimate))
                if now:
                    latest.append(points[-1]._replace(time=runs[-1].timestamp, run_id=runs[-1].id))
    return points, latest


def _geomeans(
    points: Sequence[Point], latest: Sequence[Point], now: Baseline, past: Baseline, backends: Sequence[str]
) -> dict[str, Any]:
    present, trend = speedup.latest(latest, now, backends), speedup.over_time(points, past, backends)
    return {
        "values": [one.geomean and one.geomean.value for one in present.summaries],
        "covered": len(present.covered),
        "inPart": len(present.left_out.keys() & set(present.covered)),
        "leftOut": list(present.left_out.items())[:_MOST_LEFT_OUT],
        "trend": [[one.time, one.backend, one.geomean and one.geomean.value] for one in trend.summaries],
        "trendCovered": len(trend.covered),
    }
