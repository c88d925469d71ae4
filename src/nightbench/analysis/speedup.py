"""Speedups over a baseline backend, by the arithmetic of pytorch/xla's reports, over like cases only."""

import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Literal, NamedTuple

Against = Literal["oldest", "latest"]
Key = tuple[str, str]  # a model, and the parameters of one of its cases

# Over time, a run that lacks some cases takes them out of every run. Below this share the run goes instead,
# so that one broken night does not reduce a year's curve to the few models that survived it.
_LEAST_COVERAGE = 0.5


class Estimate(NamedTuple):
    value: float
    error: float  # one standard deviation, or NaN where no samples were kept


class Point(NamedTuple):
    """One case of one backend in one run."""

    time: datetime
    run_id: str
    backend: str
    key: Key
    status: str
    estimate: Estimate | None


_age = attrgetter("time", "run_id")


class Summary(NamedTuple):
    """One backend's models. The numbers are None if it lacks some of those that are covered."""

    backend: str
    time: datetime | None
    run_id: str | None
    geomean: Estimate | None = None
    percentiles: tuple[float, float, float] | None = None  # the 95th, 50th and 5th


class ModelSpeedup(NamedTuple):
    model: str
    backend: str
    time: datetime | None
    status: str
    speedup: Estimate | None
    cases: int


@dataclass(frozen=True)
class Speedups:
    summaries: list[Summary]
    covered: list[str]  # the models that each of the summaries is about
    left_out: dict[str, str]  # why, for each model that is not covered in full
    models: Sequence[ModelSpeedup] = ()


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """To first order, relative errors add in quadrature."""
    value = top.value / bottom.value
    return Estimate(value, value * math.hypot(top.error / top.value, bottom.error / bottom.value))


def geomean(estimates: Sequence[Estimate]) -> Estimate:
    """Each of n factors enters with the power 1/n, and so does its relative error."""
    if len(estimates) == 1:
        return estimates[0]
    value = statistics.geometric_mean([one.value for one in estimates])
    return Estimate(value, value / len(estimates) * math.hypot(*(one.error / one.value for one in estimates)))


def percentiles(values: Sequence[float]) -> tuple[float, float, float]:
    """The 95th, 50th and 5th, linearly interpolated."""
    cuts = statistics.quantiles(values, n=20, method="inclusive") if values[1:] else [values[0]] * 19
    return cuts[18], cuts[9], cuts[0]


class Baseline:
    """The baseline backend's oldest or latest measurement of each case."""

    def __init__(self, points: Iterable[Point], backend: str, against: Against, *, higher: bool = False) -> None:
        own = sorted((point for point in points if point.backend == backend), key=_age, reverse=against == "oldest")
        self._estimates = {point.key: point.estimate for point in own if point.estimate}
        self._higher = higher

    def speedups(self, points: Iterable[Point]) -> dict[Key, Estimate]:
        known, higher = self._estimates, self._higher
        return {
            point.key: ratio(own, base) if higher else ratio(base, own)
            for point in points
            if (own := point.estimate) and (base := known.get(point.key))
        }


def latest(points: Iterable[Point], baseline: Baseline, backends: Sequence[str]) -> Speedups:
    """Each model as each backend last ran it. A failure is not papered over with an older success."""
    newest: dict[tuple[str, str], list[Point]] = {}
    for point in sorted(points, key=_age, reverse=True):
        group = newest.setdefault((point.key[0], point.backend), [])
        if not group or group[0].run_id == point.run_id:
            group.append(point)
    tried = {name: [point for key, group in newest.items() if key[1] == name for point in group] for name in backends}
    speedups = {name: baseline.speedups(tried[name]) for name in backends}
    common = _common(speedups.values())
    models = []
    for model in sorted({model for model, _ in newest}, key=str.casefold):
        own = {name: baseline.speedups(newest.get((model, name), ())) for name in backends}
        shared = _common(own.values())
        for name, cases in own.items():
            used = [cases[key] for key in sorted(shared or cases) if cases]
            group = newest.get((model, name), [])
            speedup, status = (geomean(used), "ok") if used else (None, _why_not(group))
            models.append(ModelSpeedup(model, name, group[0].time if group else None, status, speedup, len(used)))
    summaries = [_summary(name, tried[name], speedups[name], common) for name in backends]
    cells = [(name, tried[name], speedups[name]) for name in backends]
    return Speedups(summaries, _models(common), _left_out(cells, common), models)


def over_time(points: Iterable[Point], baseline: Baseline, backends: Sequence[str]) -> Speedups:
    """Each backend in each run, over the cases that they all have."""
    tried: dict[tuple[str, str], list[Point]] = {}
    for point in sorted(points, key=_age):
        tried.setdefault((point.run_id, point.backend), []).append(point)
    speedups = {cell: baseline.speedups(group) for cell, group in tried.items()}
    # Each backend's newest numbers are always shown. Fuller runs come next.
    common = _common({backend: cases for (_, backend), cases in speedups.items() if cases}.values())
    fewest = _LEAST_COVERAGE * len(common)
    for cases in sorted(speedups.values(), key=len, reverse=True):
        if len(common & cases.keys()) >= fewest:
            common &= cases.keys()
    summaries = [
        _summary(backend, tried[run_id, backend], speedups[run_id, backend], common)
        for run_id in dict.fromkeys(run_id for run_id, _ in tried)
        for backend in backends
        if (run_id, backend) in tried
    ]
    cells = [(backend, group, speedups[run_id, backend]) for (run_id, backend), group in tried.items()]
    return Speedups(summaries, _models(common), _left_out(cells, common))


def _common(speedups: Iterable[Mapping[Key, Estimate]]) -> set[Key]:
    """The cases that all have, not counting one that has none: it shows no number to compare with."""
    sets = [set(cases) for cases in speedups if cases]
    return set.intersection(*sets) if sets else set()


def _models(keys: Iterable[Key]) -> list[str]:
    return sorted({model for model, _ in keys}, key=str.casefold)


def _summary(backend: str, points: Sequence[Point], cases: Mapping[Key, Estimate], common: Collection[Key]) -> Summary:
    time, run_id = max(map(_age, points)) if points else (None, None)
    if not common or not all(key in cases for key in common):
        return Summary(backend, time, run_id)
    by_model: dict[str, list[Estimate]] = {}
    for key, speedup in cases.items():
        if key in common:
            by_model.setdefault(key[0], []).append(speedup)
    models = [geomean(speedups) for speedups in by_model.values()]
    return Summary(backend, time, run_id, geomean(models), percentiles([model.value for model in models]))


def _why_not(points: Sequence[Point]) -> str:
    """Why these points of one model and backend give no speedup."""
    if failed := next((point for point in points if point.status != "ok"), None):
        return failed.status
    return "no baseline" if points else "not run"


def _left_out(cells: Sequence[tuple[str, list[Point], dict[Key, Estimate]]], common: set[Key]) -> dict[str, str]:
    covered = set(_models(common))
    compared = {key for _, _, cases in cells for key in cases}
    dropped = compared - common
    reasons: dict[str, dict[str, str]] = {}
    for backend, points, cases in cells:
        lacking = [point for point in points if point.key not in cases and point.key not in common]
        for point in lacking:
            reasons.setdefault(point.key[0], {})[backend] = _why_not([point])
        for model, _ in dropped - cases.keys() if cases else ():
            reasons.setdefault(model, {}).setdefault(backend, "not run")
    return {
        model: ("some cases; " if model in covered else "")
        + ", ".join(f"{backend}: {why}" for backend, why in sorted(reasons[model].items()))
        for model in sorted(reasons, key=str.casefold)
    }
