"""Which series have left their level. docs/findings.md tells the method."""

from collections.abc import Iterator, Sequence

import numpy as np

from nightbench.analysis.detection_shape import Shape, fit_shape
from nightbench.analysis.detection_steps import FEWEST_PAST, Alarms, sudden_changes
from nightbench.analysis.detection_window import POINTS, STREAK, Window
from nightbench.analysis.findings import Anchor, Suspect
from nightbench.analysis.history import Flags, Floats, History, Indices
from nightbench.analysis.noise import median, quantile
from nightbench.config.detect import DetectConfig

_ONSET_SLACK = 6  # how many points earlier than its streak a sudden step may have begun
_SLOPE_VAGUENESS = 10  # points
ANCHOR_POINTS = 7  # their median withstands three bad nights
_DRIFT_JUMPS = 1.25  # drift must exceed the series' large night-to-night jumps by this factor: about three sigma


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
    alarms = sudden_changes(window, pools, settings, loose=loose)
    anchored = window.cost_of(np.array([anchor.value if anchor else np.nan for anchor in anchors]))
    slow_score = _against_anchor(window, anchored, settings)
    slow = (slow_score >= 1) & ~alarms.certain
    alarms.score[slow], alarms.certain[slow], alarms.old[slow] = slow_score[slow], True, anchored[slow]
    alarms.streak[slow], alarms.movement[slow] = ANCHOR_POINTS, 0
    places = np.flatnonzero(alarms.score)
    if not len(places):
        return []
    theirs = [anchors[place] for place in places.tolist()]
    return list(_describe(history, window.take(places), alarms.take(places), theirs, settings))


def _against_anchor(window: Window, anchored: Floats, settings: DetectConfig) -> Floats:
    """How far three quarters of the last points are from the anchor, where 1 is far enough."""
    recent = window.costs[:, -ANCHOR_POINTS:] - anchored[:, None]
    distance = np.maximum(quantile(recent, 0.25), -quantile(recent, 0.75))
    needed = np.full(len(distance), np.log1p(settings.min_drift))
    far = np.flatnonzero(distance >= needed)
    jumps = window.take(far).jumps(0.9)  # high enough to take in a second mode
    needed[far] = np.maximum(needed[far], _DRIFT_JUMPS * settings.strictness * jumps)
    return np.where(window.current[:, -ANCHOR_POINTS - 1], distance / needed, 0)


def _describe(
    history: History, window: Window, alarms: Alarms, anchors: Sequence[Anchor | None], settings: DetectConfig
) -> Iterator[Suspect]:
    shape, worse = _shape(window, alarms)
    befores, afters = _before_and_after(window, shape)
    for place, (row, columns) in enumerate(zip(window.rows.tolist(), window.columns.tolist(), strict=True)):
        runs = [history.runs[column] for column in columns]
        onset, gradual = shape.onset[place], bool(shape.gradual[place])
        good_run, before, after = runs[onset - 1].id, float(befores[place]), float(afters[place])
        if gradual and (anchor := anchors[place]):
            good_run, before = anchor.run, anchor.value
        gap = (after - before) * window.signs[place] * (1 if worse[place] else -1)
        least = max(window.floors[place], settings.min_change * min(abs(before), abs(after)) * (1 - 1e-6))
        if not (gap > 0 and gap >= least):
            continue
        old_code, new_code = history.codes[row, [columns[onset - 1], columns[-1]]].tolist()
        # Where a slope begins is far vaguer than its fit admits.
        earliest = max(shape.earliest[place] - 1 - _SLOPE_VAGUENESS * gradual, columns.count(-1))
        yield Suspect(
            kind="improvement" if not worse[place] else "drift" if gradual else "regression",
            series=history.series[row],
            unit=history.units[row],
            better=history.better[row],
            before=before,
            after=after,
            changed_at=runs[onset].timestamp,
            good_run=good_run,
            bad_run=runs[-1 if gradual else onset].id,
            drifted_until=runs[-STREAK].timestamp if gradual else None,
            certain=bool(alarms.certain[place] and onset <= POINTS - STREAK),
            score=float(alarms.score[place]),
            young=columns[-FEWEST_PAST - 1] < 0,
            edited=not gradual and 0 != old_code != new_code != 0,
            span=(runs[earliest].timestamp, runs[-1 if gradual else shape.latest[place]].timestamp),
        )


def _shape(window: Window, alarms: Alarms) -> tuple[Shape, Flags]:
    """Each change's shape, and whether it is for the worse."""
    costs = np.where(window.since_step, window.costs - alarms.movement, np.nan)
    gap = median(np.where(np.arange(POINTS) >= POINTS - alarms.streak[:, None], costs, np.nan)) - alarms.old
    at_level = window.current.sum(axis=1) - 1
    longest = np.where(alarms.streak == ANCHOR_POINTS, at_level, np.minimum(alarms.streak + _ONSET_SLACK, at_level))
    progress = (costs - alarms.old[:, None]) / np.where(gap == 0, 1, gap)[:, None]
    return fit_shape(progress, longest, ~alarms.certain), gap > 0


def _before_and_after(window: Window, shape: Shape) -> tuple[Floats, Floats]:
    """The medians on either side of a step, or before a slope and at its end."""
    points, gradual = np.arange(POINTS), shape.gradual[:, None]
    changed = points >= shape.onset[:, None]
    before = np.where(gradual, window.since_step, window.current) & ~changed
    after = np.where(gradual, points >= POINTS - STREAK, changed)
    return median(np.where(before, window.values, np.nan)), median(np.where(after, window.values, np.nan))
