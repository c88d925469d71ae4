"""Which series have left their level, and which are back at an old one. docs/findings.md tells the method."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nightbench.analysis.detection_companions import shared_movement
from nightbench.analysis.detection_evidence import own_odds, raw_odds
from nightbench.analysis.detection_shape import fit_shape
from nightbench.analysis.detection_window import POINTS, STREAK, Window
from nightbench.analysis.findings import Anchor, Kind, Suspect
from nightbench.analysis.history import Flags, Floats, History, Indices
from nightbench.analysis.noise import median, quantile
from nightbench.config.detect import DetectConfig

# The log odds that raise a finding, by the number of points. Nights are not independent, so six need twice as much.
ENOUGH = {STREAK: 5.75, 2 * STREAK: 11.5}
_SUSPICIOUS = {1: 2.0, 2: 3.0, STREAK: 3.5}
# A real change may move the companions too. It then has to show in the raw values, with more evidence.
RAW_PENALTY = 0.3
# Once many series of a pool have surely moved, the rest probably have too, and need less.
_CROWD = 5
_CROWD_SHARE = 0.05
_CROWD_DISCOUNT = 0.65
_GOOD_NEWS = 1.5  # improvements can wait for more evidence, and a false one would lower the baseline
_FEWEST_PAST = 4  # with fewer points behind it, only measuring again can tell a change from noise
_SHORT_HISTORY = 8
_SHORT_HISTORY_CHANGE = 0.05  # suspicious in itself, while a series' noise is not yet known
_ONSET_SLACK = 6  # how many points earlier than its streak a sudden step may have begun

ANCHOR_POINTS = 7  # their median withstands three bad nights
DRIFT_JUMPS = 1.25  # drift must exceed the series' large night-to-night jumps by this factor: about three sigma

_CLEAR_NOISES = 4.0  # two levels this many standard deviations apart do not overlap


class _Alarms(NamedTuple):
    """For each row of a window, the strongest test that it failed."""

    score: Floats  # 0 where there is none
    certain: Flags
    streak: Indices
    old: Floats  # the cost that it has left
    movement: Floats  # for each point, what the test put down to the companions


def find_suspects(
    history: History,
    window: Window,
    pools: Indices,
    anchors: Sequence[Anchor | None],
    settings: DetectConfig,
    *,
    loose: bool,
) -> list[Suspect]:
    """The changes that history proves and, if `loose`, the worsenings that it only suggests."""
    alarms = _sudden(window, pools, settings, loose)
    anchored = window.cost_of(np.array([anchor.value if anchor else np.nan for anchor in anchors]))
    slow_score = _against_anchor(window, anchored, settings)
    slow = (slow_score >= 1) & ~alarms.certain
    alarms.score[slow], alarms.certain[slow], alarms.old[slow] = slow_score[slow], True, anchored[slow]
    alarms.streak[slow], alarms.movement[slow] = ANCHOR_POINTS, 0
    places = np.flatnonzero(alarms.score)
    if not len(places):
        return []
    chosen = alarms._make(np.take(part, places, axis=0) for part in alarms)
    return list(_describe(history, window.take(places), chosen, [anchors[place] for place in places], settings))


def _sudden(window: Window, pools: Indices, settings: DetectConfig, loose: bool) -> _Alarms:
    size = len(window.rows)
    alarms = _Alarms(
        np.zeros(size), np.zeros(size, bool), np.zeros(size, np.intp), np.zeros(size), np.zeros((size, POINTS))
    )
    streaks = sorted({*ENOUGH, *(_SUSPICIOUS if loose else ())})
    at_level = np.where(window.current, window.costs, np.nan)
    olds = {streak: median(at_level[:, :-streak]) for streak in streaks}
    steps = {streak: median(window.costs[:, -streak:]) - olds[streak] for streak in streaks}
    least = np.log1p(settings.min_change) - 1e-9
    moved = {streak: (np.abs(step) if streak in ENOUGH else step) >= least for streak, step in steps.items()}
    candidates = np.flatnonzero(np.any(list(moved.values()), axis=0))
    shared = shared_movement(window, pools, candidates)
    for streak in streaks:
        among = np.flatnonzero(moved[streak][candidates])
        places = candidates[among]
        part, step = window.take(places), steps[streak][places]
        own, raw = own_odds(part, shared.take(among), streak, np.sign(step)), raw_odds(part, streak, np.sign(step))
        odds = np.fmax(own, raw - RAW_PENALTY * ENOUGH.get(streak, streak))
        past = (part.columns[:, :-streak] >= 0).sum(axis=1)
        enough = ENOUGH.get(streak, np.inf) * settings.strictness * np.where(step > 0, 1, _GOOD_NEWS)
        certain = odds >= enough
        certain |= _in_crowd(pools, places, certain, step > 0) & (raw >= _CROWD_DISCOUNT * enough)
        certain &= (past >= _FEWEST_PAST) & part.current[:, -streak - 2]
        suspicious = odds >= _SUSPICIOUS.get(streak, np.inf)
        if streak == 1:
            suspicious |= (past < _SHORT_HISTORY) & (step >= _SHORT_HISTORY_CHANGE)
        # A series that is back to normal tonight has nothing to confirm.
        suspicious &= loose & (step > 0) & (part.costs[:, -1] - olds[streak][places] >= least)
        score = np.maximum(odds / ENOUGH[STREAK], 0.01)
        better = ~alarms.certain[places] & (certain | (suspicious & (score > alarms.score[places])))
        won = places[better]
        alarms.score[won], alarms.certain[won] = score[better], certain[better]
        alarms.streak[won], alarms.old[won] = streak, olds[streak][won]
        alarms.movement[won] = np.where((own > raw)[:, None], shared.movement[among], 0)[better]
    return alarms


def _in_crowd(pools: Indices, places: Indices, certain: Flags, worse: Flags) -> Flags:
    sides = 2 * pools[places] + worse
    moved = np.bincount(sides, weights=certain)[sides]
    return np.asarray(moved >= np.maximum(_CROWD, _CROWD_SHARE * np.bincount(pools)[pools[places]]))


def _against_anchor(window: Window, anchored: Floats, settings: DetectConfig) -> Floats:
    """How far three quarters of the last points are from the anchor, where 1 is far enough."""
    recent = window.costs[:, -ANCHOR_POINTS:] - anchored[:, None]
    distance = np.maximum(quantile(recent, 0.25), -quantile(recent, 0.75))
    # Two apart, since neighbouring nights are alike. The 90th percentile takes in a second mode.
    moves = window.deviations[:, 2:] - window.deviations[:, :-2]
    jumps = quantile(np.abs(moves - median(moves)[:, None]), 0.9)
    needed = np.maximum(np.log1p(settings.min_drift), DRIFT_JUMPS * settings.strictness * jumps)
    return np.where(window.current[:, -ANCHOR_POINTS - 1], distance / needed, 0)


def _describe(
    history: History, window: Window, alarms: _Alarms, anchors: Sequence[Anchor | None], settings: DetectConfig
) -> Iterator[Suspect]:
    points = np.arange(POINTS)
    costs = np.where(window.since_step, window.costs - alarms.movement, np.nan)
    new = median(np.where(points >= POINTS - alarms.streak[:, None], costs, np.nan))
    progress = (costs - alarms.old[:, None]) / (new - alarms.old)[:, None]
    at_level = window.current.sum(axis=1) - 1
    longest = np.where(alarms.streak == ANCHOR_POINTS, at_level, np.minimum(alarms.streak + _ONSET_SLACK, at_level))
    shape = fit_shape(progress, longest)
    changed = points >= shape.onset[:, None]
    befores = median(
        np.where(np.where(shape.gradual[:, None], window.since_step, window.current) & ~changed, window.values, np.nan)
    )
    afters = median(
        np.where(np.where(shape.gradual[:, None], points >= POINTS - STREAK, changed), window.values, np.nan)
    )
    for place, (row, columns) in enumerate(zip(window.rows.tolist(), window.columns.tolist(), strict=True)):
        runs = [history.runs[columns[point]] for point in (shape.onset[place] - 1, shape.onset[place], -1)]
        good_run, before, after = runs[0].id, float(befores[place]), float(afters[place])
        gradual, worse = bool(shape.gradual[place]), bool(new[place] > alarms.old[place])
        if gradual and (anchor := anchors[place]):
            good_run, before = anchor.run, anchor.value
        gap = (after - before) * window.signs[place] * (1 if worse else -1)
        if gap <= 0 or gap < max(window.floors[place], settings.min_change * min(abs(before), abs(after)) * 0.999999):
            continue
        kind: Kind = "improvement" if not worse else "drift" if gradual else "regression"
        codes = history.codes[row, [columns[shape.onset[place] - 1], columns[-1]]]
        yield Suspect(
            kind=kind,
            series=history.series[row],
            unit=history.units[row],
            better=history.better[row],
            before=before,
            after=after,
            changed_at=runs[1].timestamp,
            good_run=good_run,
            bad_run=runs[2 if gradual else 1].id,
            drifted_until=history.runs[columns[-STREAK]].timestamp if gradual else None,
            certain=bool(alarms.certain[place] and shape.onset[place] <= POINTS - STREAK),
            score=float(alarms.score[place]),
            edited=not gradual and bool(codes.all() and codes[0] != codes[1]),
            span=(
                history.runs[columns[shape.earliest[place] - 1]].timestamp,
                history.runs[columns[shape.latest[place]]].timestamp,
            ),
        )


def points_back(window: Window, befores: Floats, afters: Floats, confirmed: Flags, settings: DetectConfig) -> Indices:
    """For how many points each row has been back at its level before a change, or past it; 0 unless that is sure."""
    old = window.cost_of(befores)
    gap = window.cost_of(afters) - old
    remaining = (window.costs - old[:, None]) * np.sign(gap)[:, None]
    noise = median(np.abs(np.diff(window.deviations)))
    # The closer the two levels, the longer it takes to tell them apart. A change that was measured is no mere mode.
    clear = np.abs(gap) >= _CLEAR_NOISES * noise
    needed = np.where(clear, np.where(confirmed & (np.abs(gap) >= 2 * _CLEAR_NOISES * noise), 1, STREAK), 2 * STREAK)
    nearer = remaining < np.abs(gap)[:, None] / 2
    streak = np.cumprod(nearer[:, ::-1], axis=1).sum(axis=1)
    left = median(np.where(np.arange(POINTS) >= POINTS - needed[:, None], remaining, np.nan))
    return np.where((streak >= needed) & (left <= np.fmax(np.log1p(settings.min_change), 2 * noise)), streak, 0)
