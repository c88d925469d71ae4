"""What the gate needs to know of two sides, however they were measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nightbench.analysis.findings import Series
from nightbench.analysis.policy import Rule
from nightbench.records import Result

Outcomes = Mapping[Series, Result]  # by whole case: one result that sums up a side's measurements


class Question(NamedTuple):
    series: Series
    rule: Rule


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The candidate's true value, in the series' unit. A bound that cannot be given is infinite."""

    before: float
    after: float
    at_best: float  # allows for the number of checks, since one alone can fail a release
    at_worst: float
    improved: bool = False  # by more than noise
    basis: str = ""  # where the bounds come from


class Evidence(Protocol):
    @property
    def baseline(self) -> Outcomes: ...

    @property
    def candidate(self) -> Outcomes: ...

    def absence(self, case: Series) -> str:
        """Why the candidate has no outcome for the case."""

    def estimates(self, questions: Sequence[Question]) -> list[Estimate]:
        """Called once, with all that is to be judged."""

    def geomean(self, series: Sequence[Series]) -> Estimate:
        """Of how many times worse these have become, so that `before` is 1. They are among those estimated."""


def case_of(result: Result) -> Series:
    return Series(*result.case.key, result.hardware, "")
