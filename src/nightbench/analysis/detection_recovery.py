"""Which series are back at the level that they had before a change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from nightbench.analysis.detection_window import POINTS, STREAK, Window
from nightbench.analysis.findings import Change, Outcome, Suspect
from nightbench.analysis.noise import level_and_noise, median
from nightbench.records import Run

_CLEAR_NOISES = 4.0  # two levels this many standard deviations apart do not overlap
_TOLERATED_NOISES = 2.0


@dataclass(frozen=True, kw_only=True)
class Comeback:
    """What history says of a change that stands."""

    finding: str
    change: Change
    since: datetime | None  # the first of the latest runs that are nearer the old level than the new
    is_back: bool
    overshot: bool  # whether it is clearly past the old level
    near: bool  # whether its last points are within the noise of the old level
    doubt: Suspect | None  # the change once more, where only measuring can tell tonight whether it is still there

    def explains(self, suspect: Suspect) -> bool:
        """Whether that move of the series is only this recovery. Going past the old level is news of its own."""
        if suspect.kind != "improvement":
            return self.is_back
        return (self.near and self.change.worse) or (not self.overshot and (self.is_back or bool(self.doubt)))

    def recovered(self, outcomes: Mapping[Suspect, Outcome | None]) -> Change | None:
        """The change as recovered, if it is. Where measuring finds a small part of it left, history decides."""
        is_back, outcome = self.is_back, outcomes.get(self.doubt) if self.doubt else None
        if outcome and outcome.verdict != "confirmed":
            is_back = True
        elif outcome and (not outcome.ratio or max(outcome.ratio, 1 / outcome.ratio) ** 2 > self.change.size):
            is_back = False
        return replace(self.change, recovered_at=self.since) if is_back else None


def comebacks(
    window: Window, runs: Sequence[Run], standing: Sequence[tuple[str, Change]], min_change: float, *, measurable: bool
) -> Iterator[Comeback]:
    """Given a finding's id and its change for each row of the window."""
    changes = [change for _, change in standing]
    old, new = map(window.cost_of, np.array([(change.before, change.after) for change in changes]).T)
    gap, noise = np.abs(new - old), np.nan_to_num(level_and_noise(window.deviations).noise)
    remaining = (window.costs - old[:, None]) * np.sign(new - old)[:, None]
    # The closer the two levels, the longer it takes to tell them apart. A large one that was measured is no mere mode.
    verdicts = np.array([change.outcome.verdict if change.outcome else "" for change in changes])
    # A machine's level is given up sooner, since it would hide a regression for as long as it stood.
    proven = (verdicts != "") & (gap >= np.where(verdicts == "machine", 1, 2) * _CLEAR_NOISES * noise)
    needed = np.select([proven, gap >= _CLEAR_NOISES * noise], [1, STREAK], 2 * STREAK)
    streak = np.cumprod((remaining < gap[:, None] / 2)[:, ::-1], axis=1).sum(axis=1)
    left = median(np.where(np.arange(POINTS) >= POINTS - needed[:, None], remaining, np.nan))
    tolerance = np.maximum(np.log1p(min_change), _TOLERATED_NOISES * noise)
    # Where a floor applies, a change that is smaller than it could not have been raised either.
    tolerance = np.maximum(tolerance, window.floors / np.hypot(window.values[:, -1], window.floors + 1e-300))
    near, overshot = np.abs(median(remaining[:, -STREAK:])) <= 2 * tolerance, left < -2 * tolerance
    is_back = (streak >= needed) & (left <= tolerance)
    # Noise alone often crosses the middle, and half a fix stays there, so most such nights are not measured.
    doubtful = measurable & (verdicts == "confirmed") & np.where(is_back, ~proven, np.isin(streak, (1, STREAK)))
    for place, (name, change) in enumerate(standing):
        since = runs[window.columns[place, -streak[place]]].timestamp if streak[place] else None
        later = since is not None and since > change.changed_at
        doubted = later and change.worse and doubtful[place]
        yield Comeback(
            finding=name,
            change=change,
            since=since,
            # A gain that turns into a loss has not just gone: that is a regression.
            is_back=bool(later and is_back[place] and (change.worse or not overshot[place])),
            overshot=bool(overshot[place]),
            near=bool(near[place]),
            doubt=Suspect(**vars(change), kind="regression", certain=False) if doubted else None,
        )
