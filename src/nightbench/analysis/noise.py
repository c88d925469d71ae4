"""Robust levels and spreads of many series at once. Time runs along the last axis, and NaN is a gap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nightbench.analysis.history import Floats, at_columns, last_columns

MAD_TO_SIGMA = 1.48  # for a normal distribution
_LEVEL_POINTS = 5  # a median of five shrugs off two bad nights, and follows a step after three
_NOISE_POINTS = 60
_FEWEST_DIFFERENCES = 3
_MEDIAN_DIFFERENCE = 0.954  # the median distance between two draws of a standard normal


class Band(NamedTuple):
    level: Floats
    noise: Floats  # one standard deviation, in the series' own unit; NaN with fewer than four points


def quantile(values: Floats, share: float) -> Floats:
    """As numpy.nanquantile along the last axis, many times faster, and NaN without a warning for an empty row."""
    ordered = np.sort(values, axis=-1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=-1) - 1, 0)
    place = last * share
    below = place.astype(np.intp)
    low = np.take_along_axis(ordered, below[..., None], axis=-1)[..., 0]
    high = np.take_along_axis(ordered, np.minimum(below + 1, last)[..., None], axis=-1)[..., 0]
    return np.asarray(low + (high - low) * (place - below))


def median(values: Floats) -> Floats:
    return quantile(values, 0.5)


def level_and_noise(values: ArrayLike) -> Band:
    """The current level and the night-to-night noise of one series, or of each row of many.

    The noise comes from the median distance between neighbouring points, which steps and outliers hardly touch.
    """
    given = np.asarray(values, dtype=np.float64)
    rows = np.atleast_2d(given)
    points = at_columns(rows, last_columns(np.isfinite(rows), _NOISE_POINTS))
    distances = np.abs(np.diff(points))
    enough = np.isfinite(distances).sum(axis=1) >= _FEWEST_DIFFERENCES
    noise = np.where(enough, median(distances) / _MEDIAN_DIFFERENCE, np.nan)
    return Band(median(points[:, -_LEVEL_POINTS:]).reshape(given.shape[:-1]), noise.reshape(given.shape[:-1]))
