"""The test for a sudden change: are a series' last few points at a new level?"""

from typing import NamedTuple

import numpy as np

from nightbench.analysis.detection_companions import shared_movement
from nightbench.analysis.detection_evidence import own_odds, raw_odds
from nightbench.analysis.detection_window import POINTS, STREAK, Window
from nightbench.analysis.history import Flags, Floats, Indices
from nightbench.analysis.noise import median
from nightbench.config.detect import DetectConfig

# The log odds that raise a finding, and that make a suspect, by the number of points.
_LONG_STREAK = 5
_ENOUGH = {STREAK: 5.75, _LONG_STREAK: 10.5}
_SUSPICIOUS = {1: 2.0, 2: 3.0, STREAK: 3.5}
_GOOD_NEWS = 1.5  # improvements can wait for more evidence, and a false one would lower the baseline
# A real change may move the companions too. It then has to show in the raw values, with this much more evidence.
_RAW_PENALTY = 0.45

_CROWD = 5  # series, and at least this share of their pool:
_CROWD_SHARE = 0.05
_CROWD_DISCOUNT = 0.65  # once a crowd has surely moved, a series probably has too, and needs less evidence
_CLEAN_SHARE = 0.6
_ALIKE = 1.5  # the most by which the quartiles of like steps differ

FEWEST_PAST = 3  # with fewer points behind it, only measuring again can tell a change from noise
_YOUNG_LEVEL = 6  # points
_YOUNG_MARGIN = 1.5
_SHORT_HISTORY = 8
_SHORT_HISTORY_CHANGE = 0.05  # suspicious in itself, while a series' noise is not yet known


class Alarms(NamedTuple):
    """For each row of a window, the strongest test that it failed."""

    score: Floats  # 0 where there is none
    certain: Flags
    streak: Indices
    old: Floats  # the cost that it has left
    movement: Floats  # for each point, what the test put down to the companions

    def take(self, places: Indices) -> Alarms:
        return Alarms(
            self.score[places], self.certain[places], self.streak[places], self.old[places], self.movement[places]
        )


def sudden_changes(window: Window, pools: Indices, settings: DetectConfig, *, loose: bool) -> Alarms:
    size = len(window.rows)
    alarms = Alarms(
        np.zeros(size), np.zeros(size, bool), np.zeros(size, np.intp), np.zeros(size), np.zeros((size, POINTS))
    )
    streaks = sorted({*_ENOUGH, *(_SUSPICIOUS if loose else ())})
    at_level = np.where(window.current, window.costs, np.nan)
    olds = {streak: median(at_level[:, :-streak]) for streak in streaks}
    steps = {streak: median(window.costs[:, -streak:]) - olds[streak] for streak in streaks}
    least = np.log1p(settings.min_change) - 1e-9
    moved = {streak: (np.abs(step) if streak in _ENOUGH else step) >= least for streak, step in steps.items()}
    candidates = np.flatnonzero(np.any(list(moved.values()), axis=0))
    shared = shared_movement(window, pools, candidates)
    for streak in streaks:
        among = np.flatnonzero(moved[streak][candidates])
        if not len(among):
            continue
        places = candidates[among]
        part, step, old = window.take(places), steps[streak][places], olds[streak][places]
        own, raw = own_odds(part, shared.take(among), streak, np.sign(step)), raw_odds(part, streak, np.sign(step))
        odds = np.fmax(own, raw - _RAW_PENALTY * _ENOUGH.get(streak, streak))
        past = (part.columns[:, :-streak] >= 0).sum(axis=1)
        certain = np.zeros(len(places), bool)
        if streak in _ENOUGH:
            enough = _ENOUGH[streak] * settings.strictness * np.where(step > 0, 1, _GOOD_NEWS)
            certain = _convicted(own / enough, raw / enough, step, pools, places, streak)
            certain &= (past >= FEWEST_PAST) & _level_is_known(part, step, streak)
        suspicious = odds >= _SUSPICIOUS.get(streak, np.inf)
        if streak == 1:
            suspicious |= (past < _SHORT_HISTORY) & (step >= _SHORT_HISTORY_CHANGE)
        # A series that is back to normal tonight has nothing to confirm.
        suspicious &= loose & (step > 0) & (part.costs[:, -1] - old >= least)
        score = np.maximum(odds / _ENOUGH[STREAK], 0.01)
        stronger = ~alarms.certain[places] & (certain | (suspicious & (score > alarms.score[places])))
        movement = np.where((own > raw)[:, None], shared.movement[among], 0)
        for kept, found in zip(alarms, (score, certain, np.full(len(places), streak), old, movement), strict=True):
            kept[places[stronger]] = found[stronger]
    return alarms


def _level_is_known(window: Window, steps: Floats, streak: int) -> Flags:
    """The few points since an earlier step may all be of one mode, so a step from them must exceed the usual moves."""
    points = window.current[:, :-streak].sum(axis=1)
    young = (points < _YOUNG_LEVEL) & (np.count_nonzero(window.columns[:, :-streak] >= 0, axis=1) > points)
    return np.asarray((points >= 2) & ~(young & (np.abs(steps) < _YOUNG_MARGIN * window.jumps(0.75))))


def _convicted(own: Floats, raw: Floats, steps: Floats, pools: Indices, places: Indices, streak: int) -> Flags:
    """`own` and `raw` are each row's evidence over what is enough.

    A crowd that moves cleanly, mostly far beyond its noise or all alike, is one change. A ragged one is how a few
    nights on a bad machine look, and has to last for the long streak.
    """
    sure, likely = raw >= 1 + _RAW_PENALTY, raw >= _CROWD_DISCOUNT
    certain = sure | (own >= 1)
    sides = 2 * pools[places] + (steps > 0)
    for side in set(sides[likely].tolist()):
        crowd = np.flatnonzero(likely & (sides == side))
        if len(crowd) >= max(_CROWD, _CROWD_SHARE * np.count_nonzero(pools == side // 2)):
            low, high = np.quantile(np.abs(steps[crowd]), [0.25, 0.75])
            clean = sure[crowd].mean() >= _CLEAN_SHARE or high <= _ALIKE * low
            if not clean and streak < _LONG_STREAK:
                certain[crowd] = own[crowd] >= 1 + _RAW_PENALTY
            elif np.count_nonzero(sure[crowd]) >= _CROWD:
                certain[crowd] = True
    return certain
