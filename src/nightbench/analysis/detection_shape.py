"""When a change began, and whether it came as a step or a slope: the better of two least-squares fits."""

from typing import NamedTuple

import numpy as np

from nightbench.analysis.history import Flags, Floats, Indices

_SHORTEST_SLOPE = 6  # points; noise makes any step look like a shorter one
_SLOPE_MARGIN = 1.0  # in residual variances. A step can be bisected, so it gets the benefit of the doubt.
_LEAST_STEP_SHARE = 0.6  # a step that explains less of the change is one stair of a drift
_PLAUSIBLE = 6.0  # in residual variances: a likelihood within a twentieth of the best


class Shape(NamedTuple):
    gradual: Flags
    onset: Indices  # the first changed point
    earliest: Indices  # the onsets that fit nearly as well
    latest: Indices


def fit_shape(progress: Floats, longest: Indices, unproven: Flags) -> Shape:
    """`progress` is 0 at the old level and 1 at the new. A step has at most `longest` points after it.

    An `unproven` change that came mostly with the last point is a step, however the noise before it leant.
    """
    present = np.isfinite(progress)
    points = np.arange(progress.shape[1])
    elapsed = points[:, None] - points + 1  # by point and onset
    lengths = len(points) - points
    has_past = np.c_[np.zeros(len(progress), bool), present[:, :-1]]
    # Clipping keeps an outlier from deciding the fit.
    clipped = np.clip(progress, -0.5, 1.5)
    step_errors, jumps = _regress(clipped, present, (elapsed > 0).astype(np.float64))
    slope_errors, _ = _regress(clipped, present, np.maximum(elapsed, 0).astype(np.float64))
    step_errors[~has_past | (lengths > longest[:, None])] = np.inf
    # A slope that fills a young level counts too, or a steep drift would be raised as one step after another.
    shortest = np.clip(present.sum(axis=1, keepdims=True) - 1, _SHORTEST_SLOPE - 2, _SHORTEST_SLOPE)
    slope_errors[~has_past | (lengths < shortest)] = np.inf
    step, slope = step_errors.min(axis=1), slope_errors.min(axis=1)
    variance = np.minimum(step, slope) / np.maximum(present.sum(axis=1) - 2, 1) + 1e-9
    jump = jumps[np.arange(len(jumps)), step_errors.argmin(axis=1)]
    gradual = np.isfinite(slope) & ((slope + _SLOPE_MARGIN * variance < step) | (jump < _LEAST_STEP_SHARE))
    gradual &= ~(unproven & (progress[:, -1] - progress[:, -2] >= _LEAST_STEP_SHARE * progress[:, -1]))
    errors = np.where(gradual[:, None], slope_errors, step_errors)
    plausible = errors <= (errors.min(axis=1) + _PLAUSIBLE * variance)[:, None]
    return Shape(gradual, errors.argmin(axis=1), plausible.argmax(axis=1), points[-1] - plausible[:, ::-1].argmax(1))


def _regress(values: Floats, present: Flags, regressors: Floats) -> tuple[Floats, Floats]:
    """The squared error and the rising slope of each row against each column of `regressors`, with an intercept."""
    count = present.sum(axis=1, keepdims=True)
    centred = np.nan_to_num(values - np.nansum(values, axis=1, keepdims=True) / count)
    spread = present @ np.square(regressors) - np.square(present @ regressors) / count
    covariance = np.maximum(centred @ regressors, 0)
    slopes = covariance / np.maximum(spread, 1e-9)
    return np.square(centred).sum(axis=1, keepdims=True) - slopes * covariance, slopes
