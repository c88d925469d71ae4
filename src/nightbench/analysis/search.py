"""Finds the steps at which a path of versions gets worse: a bisection that allows for noise and several culprits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nightbench.analysis.comparison import Comparison

# Compares the version at the second place with that at the first, to a verdict if the flag is set, and else only
# well enough to steer by. None if the second cannot be measured.
Measure = Callable[[int, int, bool], Comparison | None]


@dataclass(frozen=True)
class Step:
    """The change lies after `good`, at or before `bad`. Whatever is between them could not be measured."""

    good: int
    bad: int
    evidence: Comparison


class Search:
    """Estimates steer it, but a step is named only on a verdict about its own two ends. So noise can cost time, and
    cannot put the blame on the wrong step."""

    def __init__(self, measure: Measure, least: float, out_of_time: Callable[[], bool]) -> None:
        """`least` is the smallest change that is worth a culprit of its own."""
        self._measure, self._least, self._out_of_time = measure, least, out_of_time
        self._unmeasurable: set[int] = set()
        self._known: dict[tuple[int, int], Comparison | None] = {}

    def steps(self, last: int, whole: Comparison, first_cut: int | None = None) -> list[Step]:
        self._known[0, last] = whole
        return self._within(0, last, whole.harm, first_cut)

    def _within(self, good: int, bad: int, harm: float, cut: int | None = None) -> list[Step]:
        centre = (good + bad) / 2 if cut is None else cut
        for middle in sorted(range(good + 1, bad), key=lambda place: abs(place - centre)):
            if self._out_of_time():
                return []
            if middle not in self._unmeasurable and (left := self._compare(good, middle)):
                return self._either_side(good, middle, bad, harm, left.harm)
            self._unmeasurable.add(middle)
        direct = self._compare(good, bad, to_a_verdict=True)
        return [Step(good, bad, direct)] if direct and direct.verdict == "worse" else []

    def _either_side(self, good: int, middle: int, bad: int, harm: float, left: float) -> list[Step]:
        """Search the half that holds more of the change, and then the other for what is still unexplained."""
        if math.isinf(left):  # the case is broken from there on
            return self._within(good, middle, left)
        halves = [(left, good, middle), (harm / left, middle, bad)]
        (larger, *first), (smaller, *second) = sorted(halves, reverse=True)
        found = self._within(first[0], first[1], larger)
        unexplained = smaller if found else harm
        if unexplained > 1 + self._least and not self._out_of_time():
            self._known.pop((second[0], second[1]), None)  # a second opinion, before paying for a search
            other = self._compare(second[0], second[1])
            if other and other.harm > 1 + self._least:
                found += self._within(second[0], second[1], other.harm)
        return sorted(found, key=lambda step: step.bad)

    def _compare(self, good: int, bad: int, *, to_a_verdict: bool = False) -> Comparison | None:
        known = self._known.get((good, bad))
        if (good, bad) not in self._known or (known and to_a_verdict and known.verdict == "unknown"):
            self._known[good, bad] = self._measure(good, bad, to_a_verdict)
        return self._known[good, bad]
