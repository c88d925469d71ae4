"""Findings, and the suspects that they start as. Plain data, which every report renders and none decides on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from nightbench.records import Better, Case, now

Kind = Literal["regression", "drift", "broken", "incorrect", "vanished", "machine", "edited", "improvement"]
State = Literal["open", "muted", "accepted", "recovered"]
Action = Literal["accept", "mute", "reopen"]

HARMFUL: tuple[Kind, ...] = ("incorrect", "broken", "regression", "drift", "vanished")  # the most serious first
KINDS: tuple[Kind, ...] = (*HARMFUL, "machine", "edited", "improvement")


class Series(NamedTuple):
    """What is followed over time. With an empty metric it stands for the whole case, as when that breaks."""

    suite: str
    benchmark: str
    params: str  # as records.encode_params spells them
    hardware: str
    metric: str

    @property
    def case(self) -> Case:
        return Case.decode(self.suite, self.benchmark, self.params)

    @property
    def whole_case(self) -> Series:
        return Series(self.suite, self.benchmark, self.params, self.hardware, "")


@dataclass(frozen=True)
class Outcome:
    """What measuring the last good version against tonight's showed. The ratio is tonight's over the good one's.

    confirmed: tonight's version is worse. refuted: both are at the old level. machine: both are at the new level.
    """

    verdict: Literal["confirmed", "refuted", "machine"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Change:
    """What happened to one series. A case that broke or vanished has a reason in place of values."""

    series: Series
    changed_at: datetime
    good_run: str  # the last run at the old level; for drift, the anchor's
    bad_run: str  # the first run at the new level; for drift, the one that raised it
    before: float | None = None
    after: float | None = None
    unit: str = ""
    better: Better = "lower"
    reason: str | None = None
    outcome: Outcome | None = None  # None unless it was measured again
    drifted_until: datetime | None = None  # for a gradual change, the run from which `after` holds
    recovered_at: datetime | None = None  # the first run that was back at the old level

    @property
    def ratio(self) -> float | None:
        """After over before. There is none for a change from zero."""
        return self.after / self.before if self.before and self.after is not None else None

    @property
    def worse(self) -> bool:
        if self.before is None or self.after is None:
            return True
        return (self.after > self.before) == (self.better == "lower")

    @property
    def size(self) -> float:
        """The larger level over the smaller, for ranking. Infinite where there is no such ratio."""
        ratio = self.ratio
        return max(ratio, 1 / ratio) if ratio and ratio > 0 else float("inf")


@dataclass(frozen=True, kw_only=True)
class Suspect(Change):
    """A change that is worth measuring again tonight. `before` is the expected value and `after` the observed one."""

    kind: Kind
    certain: bool  # whether the detector raises it on history alone
    score: float = 0.0  # the strength of the evidence, for ranking
    young: bool = False  # whether the series has too few earlier points to have had a level
    edited: bool = False  # whether the benchmark's own code differs between the good run and tonight's
    span: tuple[datetime, datetime] | None = None  # noise leaves it open when, after the first and up to the second


# Takes the suspects, the most important first. Those that it leaves out could not be measured again.
Confirm = Callable[[Sequence[Suspect]], Mapping[Suspect, Outcome | None]]


@dataclass(frozen=True)
class PackageChange:
    package: str
    old: str | None  # None where it was added
    new: str | None  # None where it was removed


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """A commit, or else a package with its two versions."""

    commit: str | None = None
    subject: str | None = None
    author: str | None = None
    package: str | None = None
    old: str | None = None
    new: str | None = None
    ratio: float | None = None  # its own share of the change, where that was measured
    candidates: tuple[str, ...] = ()  # commits that may equally be at fault, since they could not be measured


@dataclass(frozen=True)
class OperatorGrowth:
    operator: str
    before: float  # seconds in a step
    after: float


@dataclass(frozen=True, kw_only=True)
class Cause:
    """What lies between the good run and the bad one and, once a bisection has run, which part is to blame."""

    good_commit: str | None = None
    bad_commit: str | None = None
    packages: tuple[PackageChange, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    operators: tuple[OperatorGrowth, ...] = ()
    remark: str | None = None  # such as why a bisection named nothing
    recovered_commit: str | None = None
    reverted_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Decision:
    action: Action
    by: str
    at: datetime
    reason: str
    until: datetime | None = None  # when a mute ends


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One change, with all the series that it moved. The first of them shows it best."""

    id: str
    kind: Kind
    branch: str | None = None
    raised_at: datetime
    raised_run: str
    changes: tuple[Change, ...]
    cause: Cause = Cause()
    decisions: tuple[Decision, ...] = ()  # oldest first

    @property
    def changed_at(self) -> datetime:
        return self.changes[0].changed_at

    @property
    def good_run(self) -> str:
        return self.changes[0].good_run

    @property
    def bad_run(self) -> str:
        return self.changes[0].bad_run

    @property
    def harmful(self) -> bool:
        """Whether the code under test got worse."""
        return self.kind in HARMFUL

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Sorts the most serious first."""
        return KINDS.index(self.kind), not self.confirmed, -max(change.size for change in self.changes)

    @property
    def confirmed(self) -> bool:
        """Whether measuring both versions again bore it out."""
        return any(change.outcome for change in self.changes)

    @property
    def unrecovered(self) -> tuple[Change, ...]:
        return tuple(change for change in self.changes if not change.recovered_at)

    @property
    def recovered_at(self) -> datetime | None:
        return None if self.unrecovered else max(c.recovered_at for c in self.changes if c.recovered_at)

    @property
    def muted_until(self) -> datetime | None:
        return self.decisions[-1].until if self.state == "muted" else None

    @property
    def state(self) -> State:
        return self.state_at(now())

    def state_at(self, moment: datetime) -> State:
        """Only a harmful finding waits for a decision: after any other, the new level is the baseline at once."""
        if not self.unrecovered:
            return "recovered"
        if not self.decisions:
            return "open" if self.harmful else "accepted"
        last = self.decisions[-1]
        if last.action == "accept":
            return "accepted"
        return "muted" if last.until and moment < last.until else "open"

    def with_changes(self, changes: Sequence[Change]) -> Finding:
        """With these series added, or brought up to date."""
        return replace(self, changes=tuple({c.series: c for c in (*self.changes, *changes)}.values()))

    def with_recovered(self, series: Collection[Series], at: datetime) -> Finding:
        back = [replace(c, recovered_at=c.recovered_at or at) if c.series in series else c for c in self.changes]
        return replace(self, changes=tuple(back))


class Anchor(NamedTuple):
    """The fixed level that a series must not drift away from."""

    since: datetime
    run: str
    value: float


@dataclass(frozen=True)
class Judgement:
    """What one run changed among the findings."""

    new: tuple[Finding, ...] = ()
    grown: tuple[Finding, ...] = ()  # earlier findings that more series joined, or that drifted further
    recovered: tuple[Finding, ...] = ()
