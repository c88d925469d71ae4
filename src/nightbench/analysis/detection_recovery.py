"""Which series are back at the level that they had before a change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nightbench.analysis.detection_window import POINTS, STREAK, Window
from nightbench.analysis.findings import Change
from nightbench.analysis.history import Flags, Indices
from nightbench.analysis.noise import level_and_noise, median

_CLEAR_NOISES = 4.0  # two levels this many standard deviations apart do not overlap
_TOLERATED_NOISES = 2.0


class Return(NamedTuple):
    points: Indices  # for how long it has been at the old level or past it; 0 unless that is sure
    overshot: Flags  # whether it is clearly past it


def returns(window: Window, changes: Sequence[Change], min_change: float) -> Return:
    """Given a change for each row of the window."""
    old, new = map(window.cost_of, np.array([(change.before, change.after) for change in changes]).T)
    gap, noise = np.abs(new - old), np.nan_to_num(level_and_noise(window.deviations).noise)
    remaining = (window.costs - old[:, None]) * np.sign(new - old)[:, None]
    # The closer the two levels, the longer it takes to tell them apart. A large one that was measured is no mere mode.
    proven = np.array([change.outcome is not None for change in changes]) & (gap >= 2 * _CLEAR_NOISES * noise)
    needed = np.select([proven, gap >= _CLEAR_NOISES * noise], [1, STREAK], 2 * STREAK)
    streak = np.cumprod((remaining < gap[:, None] / 2)[:, ::-1], axis=1).sum(axis=1)
    left = median(np.where(np.arange(POINTS) >= POINTS - needed[:, None], remaining, np.nan))
    tolerance = np.maximum(np.log1p(min_change), _TOLERATED_NOISES * noise)
    # Where a floor applies, a change that is smaller than it could not have been raised either.
    tolerance = np.maximum(tolerance, window.floors / np.hypot(window.values[:, -1], window.floors + 1e-300))
    return Return(np.where((streak >= needed) & (left <= tolerance), streak, 0), left < -2 * tolerance)
