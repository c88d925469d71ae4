"""What a night did to many series at once.

A series' companions are its nearest neighbours: those, of the same metric and hardware, whose ups and downs have been
most like its own. What they did tonight is the best guess at what the machine did to it.
"""

from typing import NamedTuple

import numpy as np

from nightbench.analysis.detection_window import STREAK, Window
from nightbench.analysis.history import Floats, Indices, at_columns
from nightbench.analysis.noise import MAD_TO_SIGMA, median, quantile

_COMPANIONS = 5  # their median ignores two that really changed
_FEWEST_COMPANIONS = 3
_FEWEST_SHARED_POINTS = 6
_SIMILARITY_SCALE = 0.01  # larger deviations count logarithmically, so that one wild night does not choose companions
_FULL_SHARE_WEIGHT = 4.0  # the prior, in points, that a series moves one for one with its companions
_FEWEST_FOR_UNREST = 10  # in a smaller pool, the series on trial would be the unrest
_UNREST_QUANTILE = 0.7  # a change to under three series in ten leaves it alone
_UNREST_RANGE = (-0.5, 2.0)


class Shared(NamedTuple):
    """Each has a value for each point."""

    movement: Floats  # the part of the deviation that the companions explain
    disagreement: Floats  # among the companions
    unrest: Floats  # the log of how far the whole pool strayed in that run, over how far it usually does

    def take(self, places: Indices) -> Shared:
        return Shared(*(array[places] for array in self))


def shared_movement(window: Window, pools: Indices, places: Indices) -> Shared:
    """For the rows at `places`. It is all zero for a row with too short a past, or too few others in its pool."""
    shared = Shared._make(np.zeros((3, len(places), window.columns.shape[1])))
    long_enough = window.columns[:, -STREAK - _FEWEST_SHARED_POINTS] >= 0
    for pool in set(pools[places].tolist()):
        members = np.flatnonzero((pools == pool) & long_enough)
        asked = np.flatnonzero((pools[places] == pool) & long_enough[places])
        if len(members) > _FEWEST_COMPANIONS and len(asked):
            found = _within(window.take(members), np.searchsorted(members, places[asked]))
            for whole, part in zip(shared, found, strict=True):
                whole[asked] = np.nan_to_num(part)
    return shared


def _within(pool: Window, asked: Indices) -> Shared:
    runs = np.flatnonzero(np.bincount(pool.columns.ravel() + 1)) - 1
    columns = np.searchsorted(runs, pool.columns)
    by_run = np.full((len(columns), len(runs)), np.nan)
    np.put_along_axis(by_run, columns, pool.deviations, axis=1)
    seen = np.stack([at_columns(by_run[one], columns[asked]) for one in _nearest(by_run, columns, asked).T], axis=-1)
    common = np.nan_to_num(median(seen))
    return Shared(
        movement=_share(pool.deviations[asked], common) * common,
        disagreement=np.sort(np.abs(seen - common[..., None]))[..., -2],
        unrest=_unrest(by_run)[columns[asked]],
    )


def _nearest(by_run: Floats, columns: Indices, asked: Indices) -> Indices:
    past = np.arcsinh(np.nan_to_num(by_run) / _SIMILARITY_SCALE).astype(np.float32)
    np.put_along_axis(past, columns[:, -STREAK:], 0, axis=1)
    distances = np.square(past).sum(axis=1) - 2 * past[asked] @ past.T
    distances[np.arange(len(asked)), asked] = np.inf
    count = min(_COMPANIONS, len(past) - 1)
    return np.argpartition(distances, count - 1, axis=1)[:, :count]


def _unrest(by_run: Floats) -> Floats:
    distances = np.abs(by_run)
    # The small terms keep exact series, and runs in which nothing moved, from dividing by zero.
    strayed = quantile((distances / (MAD_TO_SIGMA * median(distances)[:, None] + 0.002)).T, _UNREST_QUANTILE) + 0.1
    crowded = np.isfinite(by_run).sum(axis=0) >= _FEWEST_FOR_UNREST
    return np.where(crowded, np.clip(np.log(strayed / median(strayed)), *_UNREST_RANGE), 0)


def _share(deviations: Floats, common: Floats) -> Floats:
    """The slope of a series' past on its companions', by two rounds of reweighted least squares."""
    own, common = deviations[:, :-STREAK], common[:, :-STREAK]
    slope = np.ones((len(own), 1))
    for _ in range(2):
        errors = own - slope * common
        scale = MAD_TO_SIGMA * median(np.abs(errors))[:, None] + 1e-4
        weighted = common / (np.square(scale) + np.square(errors) / 3)
        agreement, total = (np.nansum(weighted * other, axis=1, keepdims=True) for other in (own, common))
        slope = (agreement + _FULL_SHARE_WEIGHT) / (total + _FULL_SHARE_WEIGHT)
    return slope
