"""Cases that newly break, turn incorrect or vanish."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from nightbench.analysis.detection_window import POINTS, STREAK
from nightbench.analysis.findings import Kind, Series, Suspect
from nightbench.analysis.history import STATUSES, History, Indices

_OK, _SKIPPED, _INCORRECT = (STATUSES.index(status) for status in ("ok", "skipped", "incorrect"))


@dataclass(frozen=True)
class Plan:
    """What a run meant to measure."""

    whole_suites: frozenset[str] = frozenset()  # those that listed their cases, with no pattern to narrow them
    missing: frozenset[tuple[str, str, str]] = frozenset()  # the keys of planned cases without an outcome
    reasons: Mapping[Series, str] = field(default_factory=dict)  # why each case that is not ok is not


class Cases:
    """The status of each case in each run, whichever of its metrics tells it."""

    def __init__(self, history: History, plans: Mapping[str, Plan]) -> None:
        self._runs, self._plans = history.runs, plans
        # The history is sorted, so a case's series are neighbours. A case with any measurement is ok.
        series = history.series
        firsts = np.array([row for row, one in enumerate(series) if not row or one[:4] != series[row - 1][:4]], np.intp)
        self._cases = [series[row].whole_case for row in firsts.tolist()]
        self.rows = {case: row for row, case in enumerate(self._cases)}
        measured = np.logical_or.reduceat(history.statuses == _OK, firsts, axis=0)
        self._statuses = np.where(measured, _OK, np.maximum.reduceat(history.statuses, firsts, axis=0))

    def is_ok(self, case: Series, column: int) -> bool:
        return case in self.rows and bool(self._statuses[self.rows[case], column] == _OK)

    def is_tried(self, case: Series, column: int) -> bool:
        return case in self.rows and self._statuses[self.rows[case], column] not in (0, _SKIPPED)

    def suspects(self, column: int) -> Iterator[Suspect]:
        """Every case that has been well and is not tonight, whether or not that is already known."""
        plan = self._plans.get(self._runs[column].id, Plan())
        tonight = self._statuses[:, column]
        for row in np.flatnonzero(tonight > _OK).tolist():
            seen = np.flatnonzero(self._statuses[row, : column + 1])[-POINTS:]
            if suspect := self._unwell(row, seen, plan.reasons.get(self._cases[row])):
                yield suspect
        if plan.whole_suites and not tonight.all():
            yield from self._unplanned(column, plan)

    def _unwell(self, row: int, seen: Indices, reason: str | None) -> Suspect | None:
        statuses = self._statuses[row, seen].tolist()
        if _OK not in statuses:
            return None
        good = len(statuses) - 1 - statuses[::-1].index(_OK)
        # A case that has been flaky must fail for longer than it has before.
        first = statuses.index(_OK)
        spells = [len(list(spell)) for ok, spell in groupby(statuses[first:good], _OK.__eq__) if not ok]
        patience = min(STREAK, 1 + max(spells)) if len(spells) > 1 else 1
        status = statuses[-1]
        kind: Kind = "vanished" if status == _SKIPPED else "incorrect" if status == _INCORRECT else "broken"
        text = f"{STATUSES[status]}: {reason}" if reason else STATUSES[status]
        certain = kind == "incorrect" or len(statuses) - 1 - good >= patience
        return self._suspect(kind, row, seen[good], seen[good + 1], text, certain=certain)

    def _unplanned(self, column: int, plan: Plan) -> Iterator[Suspect]:
        tonight = self._statuses[:, column]
        ran = {(case.suite, case.hardware) for case, status in zip(self._cases, tonight, strict=True) if status}
        emptied = plan.whole_suites - {suite for suite, _ in ran} - {key[0] for key in plan.missing}
        for row in np.flatnonzero(tonight == 0).tolist():
            case = self._cases[row]
            suite_ran = (case.suite, case.hardware) in ran or case.suite in emptied
            if suite_ran and case.suite in plan.whole_suites and case[:3] not in plan.missing:
                seen = np.flatnonzero(self._statuses[row, :column]).tolist()
                good = next((earlier for earlier in reversed(seen) if self._covers(column, earlier, case)), None)
                if good is not None and self._statuses[row, good] != _SKIPPED:
                    yield self._suspect("vanished", row, good, column, "no longer in its suite", certain=True)

    def _covers(self, column: int, earlier: int, case: Series) -> bool:
        """Whether a case of the earlier run is one that tonight's should have too."""
        then, now = self._runs[earlier], self._runs[column]
        return case.suite in self._plans.get(then.id, Plan()).whole_suites and now.profile in ("full", then.profile)

    def _suspect(self, kind: Kind, row: int, good: int, bad: int, reason: str | None, *, certain: bool) -> Suspect:
        return Suspect(
            kind=kind,
            series=self._cases[row],
            changed_at=self._runs[bad].timestamp,
            good_run=self._runs[good].id,
            bad_run=self._runs[bad].id,
            reason=reason,
            certain=certain,
            span=(self._runs[good].timestamp, self._runs[bad].timestamp),
        )
