"""Finds the steps at which a path of versions gets worse: a bisection that allows for noise and several culprits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nightbench.analysis.comparison import Comparison

# Compares the version at the second place with that at the first. None if the second cannot be measured.
Measure = Callable[[int, int], Comparison | None]


@dataclass(frozen=True)
class Step:
    """The change lies after `good`, at or before `bad`. Whatever is between them could not be measured."""

    good: int
    bad: int
    evidence: Comparison


class Search:
    def __init__(self, measure: Measure, least: float, out_of_time: Callable[[], bool]) -> None:
        """`least` is the smallest change that is worth a culprit of its own."""
        self._measure, self._least, self._out_of_time = measure, least, out_of_time
        self._unmeasurable: set[int] = set()
        self._known: dict[tuple[int, int], Comparison | None] = {}

    def steps(self, last: int, whole: Comparison, first_cut: int | None = None) -> list[Step]:
        """Each step is borne out by a comparison of its own two ends, so noise cannot name the wrong one."""
        self._known[0, last] = whole
        return list(self._within(0, last, whole.harm, first_cut))

    def _within(self, good: int, bad: int, harm: float, cut: int | None = None) -> Iterator[Step]:
        centre = (good + bad) / 2 if cut is None else cut
        for middle in sorted(range(good + 1, bad), key=lambda place: abs(place - centre)):
            if self._out_of_time():
                break
            if middle in self._unmeasurable or not (left := self._compare(good, middle)):
                self._unmeasurable.add(middle)
                continue
            yield from self._either_side(good, middle, bad, harm, left)
            return
        if (direct := self._compare(good, bad)) and direct.verdict == "worse":
            yield Step(good, bad, direct)

    def _either_side(self, good: int, middle: int, bad: int, harm: float, left: Comparison) -> Iterator[Step]:
        found = list(self._within(good, middle, left.harm)) if left.verdict == "worse" else []
        yield from found
        if math.isinf(left.harm):
            return  # the case is broken from there on
        rest = harm / left.harm
        if left.verdict in ("same", "better"):
            later = list(self._within(middle, bad, rest))
        elif not found or rest > 1 + self._least:
            right = self._compare(middle, bad)
            later = list(self._within(middle, bad, right.harm)) if right and right.verdict == "worse" else []
        else:
            return
        yield from later
        if not found and not later and left.verdict != "worse" and left.harm > 1 + self._least / 2:
            yield from self._within(good, middle, left.harm)  # noise may have hidden it in the first half

    def _compare(self, good: int, bad: int) -> Comparison | None:
        if (good, bad) not in self._known:
            self._known[good, bad] = self._measure(good, bad)
        return self._known[good, bad]
