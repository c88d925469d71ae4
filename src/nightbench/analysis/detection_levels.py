"""What the detector remembers of each series: where its levels began, and its anchor."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import datetime

import numpy as np

from nightbench.analysis.detection import ANCHOR_POINTS
from nightbench.analysis.detection_window import DRIFTED, EXCURSION, NEW_LEVEL, POINTS, Window
from nightbench.analysis.findings import Anchor, Change, Series
from nightbench.analysis.history import History
from nightbench.analysis.noise import median
from nightbench.records import Run

_AROUND_RELEASE = 4  # points on each side


def is_release(run: Run) -> bool:
    return run.origin == "release" or bool(run.label)


class Levels:
    """`releases` holds the released runs, which may be of any branch."""

    def __init__(self, history: History, releases: History, anchors: Mapping[Series, Anchor]) -> None:
        self._history, self._releases = history, releases
        self._times = [run.timestamp for run in history.runs]
        self._seconds = np.array([time.timestamp() for time in self._times])
        self.rows = {series: row for row, series in enumerate(history.series)}
        self.marks = np.zeros(history.values.shape, np.int8)
        self.anchors = [anchors.get(series) for series in history.series]
        self.changed = np.full(len(self.rows), -np.inf)  # when each series' present level began, in seconds
        self._release_rows = np.array([self.rows.get(series, -1) for series in releases.series], np.intp)

    def note(self, change: Change) -> None:
        """Take in a change, or its recovery."""
        if (row := self.rows.get(change.series)) is None:
            return
        if change.drifted_until:
            self._mark(row, change.drifted_until, DRIFTED)
        else:
            self._mark(row, change.changed_at, EXCURSION if change.recovered_at and not change.outcome else NEW_LEVEL)
        if change.recovered_at:
            self._mark(row, max(change.recovered_at, change.drifted_until or change.recovered_at), NEW_LEVEL)

    def _mark(self, row: int, at: datetime, mark: int) -> None:
        self.changed[row] = max(self.changed[row], at.timestamp())
        if (anchor := self.anchors[row]) and anchor.since < at:
            self.anchors[row] = None
        column = bisect_left(self._times, at)
        if len(later := np.flatnonzero(np.isfinite(self._history.values[row, column:]))):
            self.marks[row, column + later[0]] = mark

    def pin(self, window: Window, tonight: int) -> dict[Series, Anchor]:
        """Fix the anchors that have just got enough points, and return them."""
        pinned = self._first_levels(window) | self._release_levels(window, tonight)
        for row, anchor in pinned.items():
            self.anchors[row] = anchor
        return {self._history.series[row]: anchor for row, anchor in pinned.items()}

    def _first_levels(self, window: Window) -> dict[int, Anchor]:
        unanchored = np.array([self.anchors[row] is None for row in window.rows.tolist()], bool)
        part = window.take(np.flatnonzero(unanchored & window.current[:, -ANCHOR_POINTS]))
        points = part.current.argmax(axis=1)[:, None] + np.arange(ANCHOR_POINTS)
        values, columns = np.take_along_axis(part.values, points, 1), np.take_along_axis(part.columns, points, 1)
        runs = self._history.runs
        return {
            row: Anchor(runs[first].timestamp, runs[first].id, value)
            for row, first, value in zip(
                part.rows.tolist(), columns[:, 0].tolist(), median(values).tolist(), strict=True
            )
        }

    def _release_levels(self, window: Window, tonight: int) -> dict[int, Anchor]:
        """The median of the release's own value and the levels just before and after it, so no outlier is kept."""
        runs = self._releases.runs
        count = bisect_right(runs, self._times[tonight], key=lambda run: run.timestamp)
        if not count:
            return {}
        known = self._release_rows >= 0
        own, latest = np.full(len(self.rows), np.nan), np.zeros(len(self.rows), np.intp)
        values = self._releases.values[known, :count]
        newest = count - 1 - np.isfinite(values)[:, ::-1].argmax(axis=1)
        own[self._release_rows[known]] = values[np.arange(len(values)), newest]
        latest[self._release_rows[known]] = newest
        own, latest = own[window.rows], latest[window.rows]
        released = np.array([run.timestamp.timestamp() for run in runs[:count]])[latest]
        anchors = (self.anchors[row] for row in window.rows.tolist())
        anchored = np.array([anchor.since.timestamp() if anchor else -np.inf for anchor in anchors])
        due = np.isfinite(own) & (released >= self.changed[window.rows]) & (released > anchored)
        later = window.current & (self._seconds[window.columns] > released[:, None])
        places = np.flatnonzero(due & (later.sum(axis=1) >= _AROUND_RELEASE))
        part, own = window.take(places), own[places]
        offsets = np.arange(POINTS) - later[places].argmax(axis=1)[:, None]
        earlier = part.current & (self._seconds[part.columns] < released[places, None])
        before = median(np.where(earlier & (offsets >= -_AROUND_RELEASE - 1), part.values, np.nan))
        after = median(np.where(later[places] & (offsets < _AROUND_RELEASE), part.values, np.nan))
        levels = np.where(np.isnan(before), own, median(np.c_[before, own, after]))
        return {
            row: Anchor(runs[release].timestamp, runs[release].id, level)
            for row, release, level in zip(part.rows.tolist(), latest[places].tolist(), levels.tolist(), strict=True)
        }
