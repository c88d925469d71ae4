"""How much better a new level explains a series' last points than its own past does.

The method is a log likelihood ratio. The past is a kernel density estimate, so a series' outliers and second mode
are part of what is usual for it. The constants sit on a wide plateau: docs/performance.md has the checks.
"""

import numpy as np

from nightbench.analysis.detection_companions import Shared
from nightbench.analysis.detection_window import STREAK, Window
from nightbench.analysis.history import Floats
from nightbench.analysis.noise import MAD_TO_SIGMA, median

_LEAST_NOISE = 0.008  # a series that has been quieter than this so far has mostly been lucky
_BANDWIDTH = 0.7  # in standard deviations, at 20 points; it narrows with their fourth root
_SURPRISES = 4.0  # imagined points from a wide Cauchy, which keep a short history from being sure of itself
_SURPRISE_WIDTH = 0.1
_LEVEL_SLACK = 0.1  # a new level need only be steady to a tenth of the step
_MOST_PER_POINT = 5.0  # so that no two nights, however wild, make a finding by themselves
_STUDENT_3_PEAK = 0.3676

_DISAGREEMENT_WEIGHT = 0.5
_UNREST_WEIGHT = 0.5


def own_odds(window: Window, shared: Shared, streak: int, directions: Floats) -> Floats:
    """As raw_odds, for what is left once the companions' movement is taken off. Restless nights count for less."""
    raw = window.deviations * directions[:, None]
    own = raw - shared.movement * directions[:, None]
    odds = _log_odds(own, window, streak, _DISAGREEMENT_WEIGHT * shared.disagreement[:, -streak:])
    # Falling less than its companions did is no step up.
    backwards = raw[:, -streak:].min(axis=1) < -MAD_TO_SIGMA * median(np.abs(raw[:, :-streak]))
    return np.where(backwards, -np.inf, odds - _UNREST_WEIGHT * shared.unrest[:, -streak:].sum(axis=1))


def raw_odds(window: Window, streak: int, directions: Floats) -> Floats:
    """The log odds that the last `streak` points of each row are at a new level, in its direction (1 or -1)."""
    return _log_odds(window.deviations * directions[:, None], window, streak, np.zeros(1))


def _log_odds(deviations: Floats, window: Window, streak: int, blur: Floats) -> Floats:
    level = median(np.where(window.current, deviations, np.nan)[:, :-streak])[:, None]
    centred = deviations - np.where(window.current, level, 0)
    past, recent = centred[:, :-streak], centred[:, -streak:]
    count = np.isfinite(past).sum(axis=1, keepdims=True)
    noise = np.hypot(MAD_TO_SIGMA * median(np.abs(past))[:, None], _LEAST_NOISE)
    bandwidth = np.hypot(_BANDWIDTH * noise * (20 / np.maximum(count, 1)) ** 0.25, blur)
    step = np.maximum(median(recent)[:, None], 2 * _LEAST_NOISE)

    def log_density(points: Floats, width: Floats) -> Floats:
        distances = (points[:, :, None] - past[:, None, :]) / width[:, :, None]
        kernels = np.nansum(1 / np.square(1 + np.square(distances) / 3), axis=2) * _STUDENT_3_PEAK / width
        wide = _SURPRISE_WIDTH + noise
        return np.asarray(np.log(kernels + _SURPRISES / (np.pi * wide * (1 + np.square(points / wide)))))

    gains = log_density(recent - step, np.hypot(bandwidth, _LEVEL_SLACK * step)) - log_density(recent, bandwidth)
    # A long streak can afford one stray point.
    least = -_MOST_PER_POINT / 2 if streak > STREAK else -np.inf
    # The step was fitted to these very points; the Occam factor pays for that, up to a point for a huge one.
    swing = np.fmax(noise[:, 0], MAD_TO_SIGMA * median(np.abs(window.deviations[:, :-streak])))
    occam = np.clip(np.log(step[:, 0] / swing), 0.0, 3.0) if streak >= STREAK else 0.0
    return np.asarray(np.clip(gains, least, _MOST_PER_POINT).sum(axis=1) - occam)
