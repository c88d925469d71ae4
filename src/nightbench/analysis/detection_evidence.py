"""How much better a new level explains a series' last points than its own past does.

The method is a log likelihood ratio. The past is a kernel density estimate, so a series' outliers and second mode
are part of what is usual for it. The constants sit on a wide plateau: docs/performance.md has the checks.
"""

from typing import NamedTuple

import numpy as np

from nightbench.analysis.detection_window import STREAK, Window
from nightbench.analysis.history import Floats, Indices, at_columns
from nightbench.analysis.noise import median

_MAD_TO_SIGMA = 1.48
_LEAST_NOISE = 0.008  # a series that has been quieter than this so far has mostly been lucky
_BANDWIDTH = 0.7  # in standard deviations, at 20 points; it narrows with their fourth root
_SURPRISES = 4.0  # imagined points from a wide Cauchy, which keep a short history from being sure of itself
_SURPRISE_WIDTH = 0.1
_LEVEL_SLACK = 0.1  # a new level need only be steady to a tenth of the step
_MOST_PER_POINT = 5.0  # so that no two nights, however wild, make a finding by themselves
_STUDENT_3_PEAK = 0.3676

_COMPANIONS = 5  # their median ignores two that really changed
_FEWEST_COMPANIONS = 3
_FEWEST_SHARED_POINTS = 6
_SIMILARITY_SCALE = 0.01  # larger deviations count logarithmically, so that one wild night does not choose companions
_FULL_SHARE_WEIGHT = 4.0  # the prior, in points, that a series moves one for one with its companions
_DISAGREEMENT_WEIGHT = 0.5
# A real change may move the companions too. It then has to show in the raw values, with a little more evidence.
RAW_PENALTY = 0.9  # for each point


class Shared(NamedTuple):
    """For each point, the movement that the series' companions explain, and how much they disagree."""

    movement: Floats
    disagreement: Floats


def evidence(window: Window, shared: Shared, streak: int, directions: Floats) -> Floats:
    """The log odds that the last `streak` points of each row are at a new level, in its direction (1 or -1)."""
    raw = window.deviations * directions[:, None]
    own = raw - shared.movement * directions[:, None]
    alone = _log_odds(own, window, streak, _DISAGREEMENT_WEIGHT * shared.disagreement[:, -streak:])
    together = _log_odds(raw, window, streak, np.zeros(1)) - RAW_PENALTY * streak
    return np.fmax(alone, together)


def _log_odds(deviations: Floats, window: Window, streak: int, blur: Floats) -> Floats:
    level = median(np.where(window.current, deviations, np.nan)[:, :-streak])[:, None]
    centred = deviations - np.where(window.current, level, 0)
    past, recent = centred[:, :-streak], centred[:, -streak:]
    count = np.isfinite(past).sum(axis=1, keepdims=True)
    noise = np.hypot(_MAD_TO_SIGMA * median(np.abs(past))[:, None], _LEAST_NOISE)
    bandwidth = np.hypot(_BANDWIDTH * noise * (20 / np.maximum(count, 1)) ** 0.25, blur)
    step = np.maximum(median(recent)[:, None], 2 * _LEAST_NOISE)

    def log_density(points: Floats, width: Floats) -> Floats:
        distances = (points[:, :, None] - past[:, None, :]) / width[:, :, None]
        kernels = np.nansum(1 / np.square(1 + np.square(distances) / 3), axis=2) * _STUDENT_3_PEAK / width
        wide = _SURPRISE_WIDTH + noise
        return np.asarray(np.log(kernels + _SURPRISES / (np.pi * wide * (1 + np.square(points / wide)))))

    gains = log_density(recent - step, np.hypot(bandwidth, _LEVEL_SLACK * step)) - log_density(recent, bandwidth)
    # The step was fitted to these very points; the Occam factor pays for that, up to a point for a huge one.
    occam = np.minimum(np.log(step / noise)[:, 0], 3.0) if streak >= STREAK else 0.0
    return np.asarray(np.minimum(gains, _MOST_PER_POINT).sum(axis=1) - occam)


def shared_movement(window: Window, pools: Indices, places: Indices) -> Shared:
    """What the rows at `places` have in common with the rows of their pool whose past is most like their own."""
    shape = len(places), window.columns.shape[1]
    shared = Shared(np.zeros(shape), np.zeros(shape))
    long_enough = window.columns[:, -STREAK - _FEWEST_SHARED_POINTS] >= 0
    for pool in np.unique(pools[places]):
        members = np.flatnonzero((pools == pool) & long_enough)
        asked = np.flatnonzero((pools[places] == pool) & long_enough[places])
        if len(members) > _FEWEST_COMPANIONS and len(asked):
            seen = _companions(window.take(members), np.searchsorted(members, places[asked]))
            common = median(seen)
            shared.disagreement[asked] = np.nan_to_num(np.sort(np.abs(seen - common[..., None]))[..., -2])
            common = np.nan_to_num(common)
            shared.movement[asked] = _share(window.deviations[places[asked]], common) * common
    return shared


def _companions(pool: Window, asked: Indices) -> Floats:
    """The deviations of each asked row's nearest neighbours in that row's own runs: rows × points × companions."""
    runs, columns = np.unique(pool.columns, return_inverse=True)
    by_run = np.full((len(columns), len(runs)), np.nan)
    np.put_along_axis(by_run, columns, pool.deviations, axis=1)
    past = np.arcsinh(np.nan_to_num(by_run) / _SIMILARITY_SCALE).astype(np.float32)
    np.put_along_axis(past, columns[:, -STREAK:], 0, axis=1)
    distances = np.square(past).sum(axis=1) - 2 * past[asked] @ past.T
    distances[np.arange(len(asked)), asked] = np.inf
    count = min(_COMPANIONS, len(past) - 1)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return np.stack([at_columns(by_run[companion], columns[asked]) for companion in nearest.T], axis=-1)


def _share(deviations: Floats, common: Floats) -> Floats:
    """The slope of a series' past on its companions', by two rounds of reweighted least squares."""
    own, common = deviations[:, :-STREAK], common[:, :-STREAK]
    slope = np.ones((len(own), 1))
    for _ in range(2):
        errors = own - slope * common
        scale = _MAD_TO_SIGMA * median(np.abs(errors))[:, None] + 1e-4
        weighted = common / (np.square(scale) + np.square(errors) / 3)
        agreement, total = (np.nansum(weighted * other, axis=1, keepdims=True) for other in (own, common))
        slope = (agreement + _FULL_SHARE_WEIGHT) / (total + _FULL_SHARE_WEIGHT)
    return slope
