"""How far two stored runs can differ by chance. Values are costs: logarithms, or nearly, where larger is worse.

Samples within a run say nothing of this, so it comes from each series' history, or else from the two runs themselves.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from nightbench.analysis.history import Flags, Floats, at_columns, last_columns
from nightbench.analysis.noise import level_and_noise, median

FALSE_FAIL = 0.005  # for a whole verdict, shared among its checks (Bonferroni)
# For one check that is just over its limit. A pass needs every check, so this is not shared (intersection-union).
FALSE_PASS = 0.1
REPEATS = 3
_POINTS = 60
_EFFICIENCY = 0.5  # a median of distances between neighbours is worth about half as many degrees of freedom
_POOL_WEIGHT = 2  # degrees of freedom lent by the other series, so that a short, lucky history is not believed
_SPELL = 9  # a running median of nine follows a lasting step, and passes over up to four odd runs
_GAP = 3.0  # real timings have a long tail, but it is unbroken: one that is thrice the next is not part of it
_FEW = 0.1  # chance moves a quarter of real timings far, so up to a tenth are taken for real changes
_ONE_SIDED = 8  # this many outliers are all worse by chance once in 256 times
_MANY = 0.02  # real runs have under this share of their series beyond their own margins
_SIGN_TEST_Z = 3.5
_TOGETHER = 0.75  # series of a run move together: real runs' geomeans differ by up to 0.6 of the series' spread
_MEMORY_NOISE = 0.015  # a MiB or so of resident memory, on the scale of its costs


class Margins(NamedTuple):
    """What to take off a difference before calling it worse, and to add before calling it within a limit."""

    fail: Floats
    clear: Floats


def from_history(points: Floats, runs: Floats, risk: float) -> Margins:
    """Student's t on each row's moderated robust noise, widened past its worst excursion. NaN under four points.

    `runs` has a row for each series too: how many runs each of the two sides is the median of.
    """
    points = at_columns(points, last_columns(np.isfinite(points), _POINTS))
    noise = level_and_noise(points).noise
    known = np.isfinite(noise)
    if not known.any():
        return Margins(noise, noise.copy())
    freedom = _EFFICIENCY * np.maximum(np.isfinite(points).sum(axis=1) - 1, 1)
    typical = np.median(noise[known])
    moderated = np.sqrt((freedom * noise**2 + _POOL_WEIGHT * typical**2) / (freedom + _POOL_WEIGHT))
    freedom += _POOL_WEIGHT
    spread = np.sqrt((1 / runs).sum(axis=1))
    outliers = np.where(is_repeated(runs), 0, _GAP * _excursions(points))
    fail = np.maximum(_t(freedom, risk) * np.maximum(noise, moderated) * spread, outliers)
    return Margins(fail, _t(freedom, FALSE_PASS) * moderated * spread)


def is_repeated(runs: Floats) -> Flags:
    """Whether both sides have so many runs that an odd one cannot move the median."""
    return np.asarray(runs.min(axis=1) >= REPEATS)


def from_differences(differences: Floats, risk: float) -> Margins:
    """One pair of margins for series without history, from how they all differ. Clear outliers are set aside first.

    This is Rosner's inward search for outliers, with a gap as its test, since the tails are far from normal.
    """
    ordered = differences[np.argsort(-np.abs(differences), kind="stable")]
    sizes = np.abs(ordered)
    count = np.arange(len(sizes))  # of the outliers, were the rest to start here
    rest = len(sizes) - count
    spreads = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1] / rest)
    fail = np.maximum(_t(rest, risk) * spreads, _GAP * sizes)
    worse = np.r_[0, np.cumsum(ordered > 0)[:-1]]
    few = max(1, _FEW * len(sizes))
    believable = (count <= few) | ((worse == count) & (count >= _ONE_SIDED) & (rest >= _FEW * len(sizes)))
    start = np.flatnonzero(believable & (np.r_[np.inf, sizes[:-1]] > fail))[-1]
    return Margins(fail[start], _t(rest[start], FALSE_PASS) * spreads[start])


def of_memory(differences: Floats, risk: float) -> Margins:
    """Memory without history. It hardly varies, so that growth in many cases at once is no sign of noise."""
    noise = np.where(differences == 0, 0, _MEMORY_NOISE)
    return Margins(_t(np.inf, risk) * noise, _t(np.inf, FALSE_PASS) * noise)


def of_mean(differences: Floats, risk: float) -> Margins:
    """The mean of series without history: Student's t, with room for the part of their noise that they share."""
    count = len(differences)
    spread = np.std(differences, ddof=1) if count > 1 else np.inf
    fail, clear = _t(max(count - 1, 1), [risk, FALSE_PASS]) / np.sqrt(count)
    return Margins(spread * (fail + _TOGETHER), spread * clear)


def roughness(differences: Floats, margins: Floats) -> float:
    """The margin that two runs need if they differ more than history would have it, and otherwise zero.

    Chance goes both ways. So it shows as many series beyond their margins, with gains and losses in balance by the
    sign test, and the gains then tell its size.
    """
    gains, losses = -differences[-differences > margins], differences[differences > margins]
    moved = len(gains) + len(losses)
    balanced = abs(len(gains) - len(losses)) <= _SIGN_TEST_Z * np.sqrt(moved)
    rough = len(gains) and balanced and moved > max(2, _MANY * len(differences))
    return float(_GAP * np.quantile(gains, 0.9)) if rough else 0.0


def mean_history(points: Floats) -> Floats:
    """The mean of the rows, each about its own level, in every run that has at least half of them."""
    present: Flags = np.isfinite(points)
    deviations = np.where(present, points - median(points)[:, None], 0)
    counts = present.sum(axis=0)
    return np.where(2 * counts >= len(points), deviations.sum(axis=0) / np.maximum(counts, 1), np.nan)


def _excursions(points: Floats) -> Floats:
    """How far each row has strayed from its running median."""
    padded = np.pad(points, ((0, 0), (_SPELL // 2, _SPELL // 2)), constant_values=np.nan)
    distances = np.abs(points - median(sliding_window_view(padded, _SPELL, axis=1)))
    return np.asarray(np.nan_to_num(distances).max(axis=1))


def _t(freedom: ArrayLike, risk: ArrayLike) -> Floats:
    return np.asarray(-stdtrit(freedom, risk))
