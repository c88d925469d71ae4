"""Each series' recent points, on a scale where larger is worse and with its known steps taken out."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nightbench.analysis.history import Flags, Floats, History, Indices, at_columns, last_columns
from nightbench.analysis.noise import median, quantile
from nightbench.config.detect import DetectConfig
from nightbench.records import COMPILE_TIME, PEAK_MEMORY, WARM_COMPILE_TIME

POINTS = 48  # enough to have seen a series' rare outliers, and recent enough to describe today's machine
STREAK = 3  # bad nights come in ones and twos
MOST_RUNS = 640  # how far back a series that seldom runs is followed
_NEARLY_ZERO = 1e-15

# Marks on the first point of a level.
NEW_LEVEL = 1
EXCURSION = 2  # a level that the series left again by itself, and so part of its noise
DRIFTED = 3


@dataclass(frozen=True)
class Window:
    """A row for each series that was measured tonight. Tonight is the last column, and short rows start with NaN."""

    rows: Indices  # in the history
    columns: Indices
    values: Floats
    costs: Floats
    deviations: Floats  # each cost less its own level
    current: Flags  # the points of the present level
    since_step: Flags  # the same, and the drift that led up to it
    signs: Floats
    floors: Floats  # the smallest change that counts, in the series' unit

    def take(self, places: Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[places] for field in fields(self)))

    def jumps(self, share: float) -> Floats:
        """A quantile of each row's moves, without its trend. They span two points, since neighbours are alike."""
        moves = self.deviations[:, 2:] - self.deviations[:, :-2]
        return quantile(np.abs(moves - median(moves)[:, None]), share)

    def cost_of(self, values: Floats) -> Floats:
        """Given one value for each row."""
        return _costs(values, self.signs, self.floors)


def signs_and_floors(history: History, settings: DetectConfig) -> tuple[Floats, Floats]:
    def floor(metric: str, device: str | None) -> float:
        if metric in (COMPILE_TIME, WARM_COMPILE_TIME):
            return settings.min_compile_change
        resident = metric == PEAK_MEMORY and device not in ("cuda", "tpu")
        return settings.min_cpu_memory_change_mib * 2**20 if resident else 0.0

    floors = [floor(series.metric, device) for series, device in zip(history.series, history.devices, strict=True)]
    return np.array([1.0 if better == "lower" else -1.0 for better in history.better]), np.array(floors)


def _costs(values: Floats, signs: Floats, floors: Floats) -> Floats:
    """The inverse hyperbolic sine: a logarithm that turns linear below the floor, so zero and less are fine too."""
    return signs * np.arcsinh(values / np.maximum(floors, _NEARLY_ZERO))


def window_at(
    values: Floats, marks: NDArray[np.int8], rows: Indices, tonight: int, signs: Floats, floors: Floats
) -> Window:
    first = max(0, tonight + 1 - POINTS)
    if np.isnan(values[rows, first : tonight + 1]).any():
        first = max(0, tonight + 1 - MOST_RUNS)
    recent = values[rows, first : tonight + 1]
    columns = last_columns(np.isfinite(recent), POINTS)
    points = at_columns(recent, columns)
    costs = _costs(points, signs[rows, None], floors[rows, None])
    columns = np.where(columns < 0, -1, columns + first)
    starts = np.where(columns < 0, 0, marks[rows[:, None], columns])
    age = _later(starts > 0)
    current = (age == 0) & (columns >= 0)
    since_step = (_later((starts > 0) & (starts != DRIFTED)) == 0) & (columns >= 0)
    deviations = costs - _levels(costs, starts, age, current)
    return Window(rows, columns, points, costs, deviations, current, since_step, signs[rows], floors[rows])


def _later(flags: Flags) -> Indices:
    """How many flags come after each point."""
    later, rows = np.zeros(flags.shape, np.intp), np.flatnonzero(flags.any(axis=1))
    later[rows] = np.cumsum(flags[rows, ::-1], axis=1)[:, ::-1] - flags[rows]
    return later


def _levels(costs: Floats, starts: NDArray[np.int8], age: Indices, current: Flags) -> Floats:
    """The median of each point's level. The newest points are on trial, and have no say in the present one."""
    on_trial = np.minimum(STREAK, current.sum(axis=1) - 1)
    settled = current & (np.arange(POINTS) < POINTS - on_trial[:, None])
    level = median(np.where(settled, costs, np.nan))
    levels = np.repeat(level[:, None], POINTS, axis=1)
    for back in range(1, age.max(initial=0) + 1):
        rows = np.flatnonzero(age[:, 0] >= back)
        inside = age[rows] == back
        excursion = ((starts[rows] == EXCURSION) & inside).any(axis=1)
        level[rows] = np.where(excursion, level[rows], median(np.where(inside, costs[rows], np.nan)))
        levels[rows] = np.where(inside, level[rows, None], levels[rows])
    return levels
