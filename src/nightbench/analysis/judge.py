"""One night after another: notice recoveries, find suspects, have them confirmed, and group what stands.

The nightly and `backtest` both go through Judge.night, which never looks past the run that it is given.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain

import numpy as np

from nightbench.analysis.detection import ANCHOR_POINTS, find_suspects
from nightbench.analysis.detection_cases import Cases, Plan
from nightbench.analysis.detection_levels import Levels
from nightbench.analysis.detection_recovery import Comeback, comebacks
from nightbench.analysis.detection_window import Window, signs_and_floors, window_at
from nightbench.analysis.findings import KINDS, Anchor, Change, Confirm, Finding, Outcome, Series, Suspect
from nightbench.analysis.grouping import group
from nightbench.analysis.history import History, Indices
from nightbench.config.detect import DetectConfig
from nightbench.records import LATENCY, PEAK_RESERVED_MEMORY, Run

_POOL_SIZE = 1000  # companions are sought among this many neighbours, which keeps the search linear


@dataclass
class Night:
    """What one run added. Findings are named by id."""

    run: Run
    raised: dict[str, list[Change]] = field(default_factory=dict)
    drifted: dict[str, list[Change]] = field(default_factory=dict)  # known drifts that went further
    recovered: dict[str, list[Change]] = field(default_factory=dict)
    refuted: list[Series] = field(default_factory=list)
    anchors: dict[Series, Anchor] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """All that a judge reads of the runs."""

    history: History
    releases: History
    plans: Mapping[str, Plan] = field(default_factory=dict)  # by run


class Judge:
    def __init__(
        self,
        evidence: Evidence,
        settings: DetectConfig,
        findings: Iterable[Finding] = (),
        anchors: Mapping[Series, Anchor] | None = None,
    ) -> None:
        self._history, self._settings = evidence.history, settings
        self._cases = Cases(evidence.history, evidence.plans)
        self._levels = Levels(evidence.history, evidence.releases, anchors or {})
        self._signs, self._floors = signs_and_floors(evidence.history, settings)
        self._pools = _pools(evidence.history, settings.ignore_metrics)
        self.findings: dict[str, Finding] = {}
        self._standing: dict[Series, dict[str, Change]] = {}  # the changes that have not recovered, by finding
        for finding in findings:
            self._keep(finding, finding.changes)

    def night(self, column: int, confirm: Confirm | None = None, refuted: Collection[Series] = ()) -> Night:
        """Judge one run. The `refuted` series were lately shown to be noise, and history alone cannot raise them."""
        night = Night(self._history.runs[column])
        window = self._window(column)
        night.anchors = self._levels.pin(window, column)
        anchors = [self._levels.anchors[row] for row in window.rows.tolist()]
        pools = self._pools[window.rows]
        found = find_suspects(self._history, window, pools, anchors, self._settings, loose=confirm is not None)
        self._recover_cases(column, night)
        returning = self._comebacks(window, night.run, measurable=confirm is not None)
        found = [one for one in found if not any(back.explains(one) for back in returning.get(one.series, ()))]
        suspects = [self._after_known_steps(one) for one in found if not self._continues_drift(one, night)]
        suspects += [suspect for suspect in self._cases.suspects(column) if not self._is_known(suspect)]
        measurable = _ranked([suspect for suspect in suspects if suspect.kind != "vanished"])
        doubts = [back.doubt for back in chain(*returning.values()) if back.doubt]
        outcomes = confirm([*measurable, *doubts]) if confirm and (measurable or doubts) else {}
        self._recover([(back.finding, back.recovered(outcomes)) for back in chain(*returning.values())], night)
        night.refuted = [one.series for one in measurable if (seen := outcomes.get(one)) and seen.verdict == "refuted"]
        decided = [_decided(suspect, outcomes.get(suspect), suspect.series in refuted) for suspect in suspects]
        # The machine's findings come first, since changes that were not measured again may belong to them.
        for machine in (True, False):
            standing = [suspect for suspect in decided if suspect and (suspect.kind == "machine") == machine]
            for finding, changes in group(standing, list(self.findings.values()), night.run):
                self._keep(finding, changes)
                night.raised.setdefault(finding.id, []).extend(changes)
        return night

    def _window(self, column: int) -> Window:
        # A run that is judged after a later one has nothing to add to the changes which that one found.
        timely = self._levels.changed <= self._history.runs[column].timestamp.timestamp()
        rows = np.flatnonzero(np.isfinite(self._history.values[:, column]) & (self._pools >= 0) & timely)
        return window_at(self._history.values, self._levels.marks, rows, column, self._signs, self._floors)

    def _keep(self, finding: Finding, changes: Iterable[Change]) -> None:
        self.findings[finding.id] = finding
        for change in changes:
            self._levels.note(change)
            standing = self._standing.setdefault(change.series, {})
            standing[finding.id] = change
            if change.recovered_at:
                del standing[finding.id]

    def _recover(self, recovered: Iterable[tuple[str, Change | None]], night: Night) -> None:
        by_finding: dict[str, list[Change]] = {}
        for name, change in recovered:
            if change:
                by_finding.setdefault(name, []).append(change)
        for name, changes in by_finding.items():
            self._keep(self.findings[name].with_changes(changes), changes)
            night.recovered.setdefault(name, []).extend(changes)

    def _recover_cases(self, column: int, night: Night) -> None:
        def is_back(name: str, case: Series) -> bool:
            check = self._cases.is_tried if self.findings[name].kind == "vanished" else self._cases.is_ok
            return check(case, column)

        at = night.run.timestamp
        standing = [(n, c) for case, changes in self._standing.items() if not case.metric for n, c in changes.items()]
        back = [(name, change) for name, change in standing if change.changed_at < at and is_back(name, change.series)]
        self._recover([(name, replace(change, recovered_at=at)) for name, change in back], night)

    def _comebacks(self, window: Window, run: Run, *, measurable: bool) -> dict[Series, list[Comeback]]:
        runs, series = self._history.runs, self._history.series
        states = {name: finding.state_at(run.timestamp) for name, finding in self.findings.items()}
        watched: dict[tuple[str, Change], int] = {}
        for place, row in enumerate(window.rows.tolist()):
            for name, change in self._standing.get(series[row], {}).items():
                finding = self.findings[name]
                # A gain that is lost within days was a spell of luck, and losing it is no regression.
                fresh = change.changed_at >= runs[max(window.columns[place, -ANCHOR_POINTS - 3], 0)].timestamp
                if states[name] != "accepted" or (fresh and finding.kind in ("improvement", "machine")):
                    watched[name, change] = place
        found: dict[Series, list[Comeback]] = {}
        if watched:
            part = window.take(np.array([*watched.values()]))
            for one in comebacks(part, runs, [*watched], self._settings.min_change, measurable=measurable):
                found.setdefault(one.change.series, []).append(one)
        return found

    def _continues_drift(self, suspect: Suspect, night: Night) -> bool:
        """A drift that goes on is still one finding, until someone accepts it."""
        for name, change in self._standing.get(suspect.series, {}).items() if suspect.kind == "drift" else ():
            finding = self.findings[name]
            if finding.kind == "drift" and finding.state_at(night.run.timestamp) != "accepted":
                if suspect.certain:
                    further = replace(change, after=suspect.after, drifted_until=suspect.drifted_until)
                    self._keep(finding.with_changes([further]), [further])
                    night.drifted.setdefault(name, []).append(further)
                return True
        return False

    def _after_known_steps(self, suspect: Suspect) -> Suspect:
        """Measured against a run from before a known step, it would only confirm that step again."""
        known = (self.findings[name] for name in self._standing.get(suspect.series, ()))
        raised = [one.raised_run for one in known if one.kind == "regression" and one.confirmed]
        if suspect.kind != "regression" or not raised:
            return suspect
        order = [run.id for run in self._history.runs]
        return replace(suspect, good_run=max({suspect.good_run, *raised}.intersection(order), key=order.index))

    def _is_known(self, suspect: Suspect) -> bool:
        return any(
            self.findings[name].kind in (suspect.kind, "machine") for name in self._standing.get(suspect.series, ())
        )


def _pools(history: History, ignored: Sequence[str]) -> Indices:
    """A number for each set of series that can be one another's companions; -1 for one that is not judged."""
    series = history.series
    judged = {m for m in {one.metric for one in series} if not any(fnmatchcase(m, pattern) for pattern in ignored)}
    totals = Counter((one.hardware, one.metric) for one in series)
    seen: Counter[tuple[str, str]] = Counter()
    numbers: dict[tuple[tuple[str, str], int], int] = {}
    pools = []
    for one, device in zip(series, history.devices, strict=True):
        key = one.hardware, one.metric
        block = seen[key] * math.ceil(totals[key] / _POOL_SIZE) // totals[key]
        seen[key] += 1
        # What malloc holds on to differs by half from one interpreter to the next, and alike in all its forks.
        is_judged = one.metric in judged and (one.metric, device) != (PEAK_RESERVED_MEMORY, "cpu")
        pools.append(numbers.setdefault((key, block), len(numbers)) if is_judged else -1)
    return np.array(pools, np.intp)


def _ranked(suspects: Sequence[Suspect]) -> list[Suspect]:
    """Broken cases, then what would be raised anyway, then the strongest evidence of the largest change.

    Good news comes last.
    """

    def rank(suspect: Suspect) -> tuple[bool, int, bool, float, bool]:
        weight = suspect.score * math.sqrt(math.log(min(suspect.size, 2)))
        seriousness = min(KINDS.index(suspect.kind), KINDS.index("regression"))
        return (
            suspect.kind == "improvement",
            seriousness,
            not suspect.certain,
            -weight,
            suspect.series.metric != LATENCY,
        )

    return sorted(suspects, key=rank)


def _decided(suspect: Suspect, outcome: Outcome | None, lately_refuted: bool) -> Suspect | None:
    """The suspect as it is raised, if it is."""
    if outcome and outcome.verdict == "confirmed":
        return replace(suspect, outcome=outcome)
    # The one or two values before may as well have been the odd ones.
    if outcome and outcome.verdict == "machine" and not suspect.young:
        return replace(suspect, outcome=outcome, kind="edited" if suspect.edited else "machine")
    if outcome or lately_refuted or not suspect.certain:
        return None
    return replace(suspect, kind="edited") if suspect.edited else suspect
