"""The gate's verdict and its evidence. Plain data, which every report renders and none decides on."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from nightbench.records import Better, Case, Params

Answer = Literal["pass", "fail", "inconclusive"]
State = Literal["broken", "worse", "missing", "undecided", "waived", "better", "within"]
Scope = Literal["case", "geomean", "suite", "hardware", "release"]

FAILING: tuple[State, ...] = ("broken", "worse")
UNSETTLED: tuple[State, ...] = ("missing", "undecided")
STATES: tuple[State, ...] = (*FAILING, *UNSETTLED, "waived", "better", "within")  # the most serious first
EXIT_CODES: dict[Answer, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True, kw_only=True)
class Check:
    """One thing that the policy asks for: a metric of a case, a whole case, a suite, its geomean, or some hardware.

    The ratio is the candidate's over the baseline's. What broke or is missing has no numbers.
    """

    state: State
    scope: Scope = "case"
    suite: str = ""
    benchmark: str = ""
    params: Params = field(default_factory=dict)
    hardware: str = ""
    metric: str = ""
    before: float | None = None
    after: float | None = None
    unit: str = ""
    better: Better = "lower"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None  # how much worse it may get, as a fraction
    reason: str = ""  # the evidence, in words
    command: str | None = None  # measures it again

    @property
    def case(self) -> Case:
        return Case(self.suite, self.benchmark, self.params)

    @property
    def name(self) -> str:
        """Such as `models/bert[mode=eval]`, `models (geomean)` or `hardware H100`."""
        if self.scope == "case":
            return f"{self.suite}/{self.case.name}"
        names = {"geomean": f"{self.suite} (geomean)", "suite": self.suite, "hardware": f"hardware {self.hardware}"}
        return names.get(self.scope, "the release")


@dataclass(frozen=True, kw_only=True)
class SuiteCoverage:
    """The cases of one suite on one kind of hardware."""

    suite: str
    hardware: str
    required: int
    measured: int  # of those required, how many have values on both sides
    new: int = 0  # measured in the candidate alone, and so not judged
    never_worked: int = 0  # broken in the candidate, and not measured in the baseline either
    geomean: float | None = None  # how many times slower the cases that both sides measured have become


@dataclass(frozen=True, kw_only=True)
class WaiverUse:
    covers: str  # the suite, pattern, metric and hardware that it names
    reason: str
    owner: str
    bound: str  # such as "20%", "broken" or "missing"
    expires: date
    state: Literal["used", "unused", "exceeded", "expired"]
    checks: int = 0  # how many it let through


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Something that differs between the two sides' environments, such as a package or the driver."""

    where: str  # an environment's name, or a kind of hardware
    what: str
    old: str | None  # None where it was added
    new: str | None  # None where it was removed


@dataclass(frozen=True, kw_only=True)
class Verdict:
    verdict: Answer
    why: str
    label: str  # the candidate's name
    baseline: str
    run_id: str  # the candidate's run
    at: datetime
    commit: str | None = None
    baseline_commit: str | None = None
    method: str = ""  # how it was measured, and where the noise came from
    counts: dict[State, int] = field(default_factory=dict)  # of all checks, even where the lists below are cut short
    blockers: tuple[Check, ...] = ()  # failing or unsettled, the most serious first
    commands: tuple[str, ...] = ()  # they measure only what is unsettled
    coverage: tuple[SuiteCoverage, ...] = ()
    waivers: tuple[WaiverUse, ...] = ()
    waived: tuple[Check, ...] = ()
    improvements: tuple[Check, ...] = ()
    differences: tuple[Difference, ...] = ()
    remarks: tuple[str, ...] = ()
    within: tuple[Check, ...] = ()  # all other checks; never stored

    @property
    def blocker_count(self) -> int:
        return sum(self.counts.get(state, 0) for state in (*FAILING, *UNSETTLED))
