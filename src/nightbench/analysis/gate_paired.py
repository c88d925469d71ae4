"""Evidence from an interleaved comparison, in which each pair of processes gives one ratio."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median, variance
from typing import NamedTuple

from scipy.special import stdtrit

from nightbench.analysis.comparison import (
    FALSE_RATE,
    LOOKS,
    MEMORY_FLOOR,
    Margins,
    compare_case,
    fewest_pairs_for_a_change,
)
from nightbench.analysis.findings import Series
from nightbench.analysis.gate_evidence import Estimate, Question, case_of
from nightbench.records import BROKEN, Case, Result, Status

# At each look, for a check that is just over its limit. A pass needs every check, so it is not shared among them.
_FALSE_PASS = 0.01
_TRIMMED = 0.2  # of the pairs at each end, the usual share: one disturbed pair would otherwise outweigh dozens
_FEWEST_PAIRS = LOOKS[0] - 1  # the first pair gives no ratio of memory where only one side had to compile
_PAIRS_TO_FORGIVE = 20  # a process that broke once, and not again in so many, was the machine's doing


class Trimmed(NamedTuple):
    mean: float
    variance: float  # of that mean
    kept: int


def trimmed(values: Sequence[float]) -> Trimmed:
    """The trimmed mean, with Yuen's variance from the winsorised values."""
    cut = int(_TRIMMED * len(values)) if len(values) >= LOOKS[1] else 0
    middle = sorted(values)[cut : len(values) - cut]
    if (kept := len(middle)) < 2:
        return Trimmed(middle[0], math.inf, kept)
    winsorised = [middle[0]] * cut + middle + [middle[-1]] * cut
    return Trimmed(fmean(middle), variance(winsorised) * (len(values) - 1) / (kept * (kept - 1)), kept)


class PairedEvidence:
    """One suite on one kind of worker, which has one of `shares` equal parts of the chance of a false `fail`."""

    def __init__(
        self, results: Iterable[Result], *, expected: Iterable[Result] = (), trouble: str = "", shares: int = 1
    ) -> None:
        """`results` are both sides' processes, and the candidate's tracked results, which have no side.

        `expected` are what the baseline measured when it was released, which today's suite may have dropped.
        """
        self._trouble, self._shares = trouble, shares
        self._results: dict[Case, list[Result]] = {}
        for result in results:
            self._results.setdefault(result.case, []).append(result)
        self.baseline: dict[Series, Result] = {}
        self.candidate: dict[Series, Result] = {}
        self._absences: dict[Series, str] = {}
        once = {result.case: result for result in expected}
        for case in dict.fromkeys([*self._results, *once]):
            self._sum_up(self._results.get(case, []), once.get(case))

    @property
    def unfinished(self) -> list[Case]:
        """The cases of which it is not even known yet whether both sides work."""
        return [case.case for case in self._absences]

    def absence(self, case: Series) -> str:
        return self._absences[case]

    def estimates(self, questions: Sequence[Question]) -> list[Estimate]:
        self._tests = self._shares * (len(questions) + len({question.series.metric for question in questions}))
        self._harms: dict[Series, list[float]] = {}
        return [self._estimate(question.series) for question in questions]

    def geomean(self, series: Sequence[Series]) -> Estimate:
        mean, least, most = self._bounds([self._harms[one] for one in series])
        after, at_best, at_worst = map(math.exp, (mean, least, most))
        basis = f"{len(series)} cases"
        return Estimate(before=1, after=after, at_best=at_best, at_worst=at_worst, improved=most < 0, basis=basis)

    def _bounds(self, harms: Sequence[Sequence[float]]) -> tuple[float, float, float]:
        """The mean of these cases' harms, the least that it can be and the most.

        It is Student's interval, with Welch and Satterthwaite's degrees of freedom where there are several cases.
        """
        parts = [trimmed(logs or [0.0]) for logs in harms]
        mean, kept = fmean(part.mean for part in parts), min(part.kept for part in parts)
        if kept < _FEWEST_PAIRS:
            return mean, -math.inf, math.inf
        total = sum(part.variance for part in parts)
        freedom = total**2 / sum(part.variance**2 / (part.kept - 1) for part in parts) if total else math.inf
        risks = (FALSE_RATE / self._tests / (len(LOOKS) + 1), _FALSE_PASS)
        fail, clear = (-float(stdtrit(freedom, risk)) * math.sqrt(total) / len(parts) for risk in risks)
        return mean, mean - fail if kept >= fewest_pairs_for_a_change(self._tests) else -math.inf, mean + clear

    def _sum_up(self, results: list[Result], expected: Result | None) -> None:
        old, new = _outcomes(results) if results else (None, None)
        paired = any(result.side == "B" and result.status == "ok" for result in results)
        why = ""  # it is missing
        if not old or (old.status == "ok" and not (new and (paired or new.status != "ok"))):
            why = _unfinished(results, self._trouble)
        elif old.status != "ok" and expected:
            why = f"the baseline measured it in its own run, but not now ({old.status}: {old.reason})"
        elif expected and expected.device in ("cuda", "tpu") and old.device == "cpu":
            why = f"the baseline measured it on {expected.hardware}, and this release on the CPU"
        known = old or new or expected or results[0]
        case = case_of(known)
        if why:
            self.baseline[case], self._absences[case] = replace(known, status="ok"), why
            return
        self.baseline[case] = known
        if new:
            self.candidate[case] = new

    def _estimate(self, series: Series) -> Estimate:
        results = self._results[series.case]
        one = compare_case(series.case, results, [series.metric], Margins(), self._tests)[0]
        sign = 1 if one.better == "lower" else -1
        harms = self._harms[series] = [sign * log for log in one.logs if one.metric == series.metric]
        before, after = (_level(results, side, series.metric) for side in "AB")
        # Ratios of memory are taken above a floor.
        size = max(before, MEMORY_FLOOR) if one.unit == "B" else before

        def value(harm: float) -> float:
            return before + size * math.expm1(min(sign * harm, 99)) if math.isfinite(harm) else sign * harm

        mean, least, most = self._bounds([harms])
        basis = f"{len(harms)} pairs" if harms else one.reason or "no pairs"
        broke = [result for result in results if result.side != "A" and result.status in BROKEN]
        excess = len(broke) - sum(result.side == "A" and result.status in BROKEN for result in results)
        if excess > (len(harms) >= _PAIRS_TO_FORGIVE):
            basis = f"{basis}, and {len(broke)} of the candidate's processes {broke[0].status}: {broke[0].reason}"
            most = math.inf
        if harms:
            after = value(mean)  # from the pairs, which is steadier than the two levels
        return Estimate(
            before=before, after=after, at_best=value(least), at_worst=value(most), improved=most < 0, basis=basis
        )


def _outcomes(results: Sequence[Result]) -> tuple[Result | None, Result | None]:
    """A side is broken where `compare` says so, so that a flaw which both share neither fails a case nor excuses it."""
    [standing] = compare_case(results[0].case, results, [], Margins(), 1)
    old, new = ([result for result in results if (result.side == "A") == is_old] for is_old in (True, False))
    wrong = [result for result in new if result.status == "incorrect"]
    if wrong and all(result.status != "incorrect" for result in old):  # no further process makes up for that
        return _outcome(old, standing.a_status), wrong[-1]
    return _outcome(old, standing.a_status), _outcome(new, standing.b_status)


def _outcome(results: Sequence[Result], status: Status | None) -> Result | None:
    """What became of one side, if that is known yet. It has every metric that any of its processes has."""
    if status in BROKEN:
        return next(result for result in reversed(results) if result.status == status)
    if skipped := [result for result in results if result.status == "skipped"]:
        return skipped[-1]
    working = [result for result in results if result.status == "ok"]
    paired = [result for result in working if result.side] or working
    metrics = {metric.name: metric for result in paired for metric in result.metrics}
    return replace(paired[-1], metrics=list(metrics.values())) if paired else None


def _unfinished(results: Sequence[Result], trouble: str) -> str:
    if broke := [result for result in results if result.side == "A" and result.status in BROKEN]:
        return f"the baseline {broke[0].status} once, and was not tried again: {broke[0].reason}"
    return trouble or ("the budget was spent before it was compared" if results else "the suite no longer has it")


def _level(results: Sequence[Result], side: str, name: str) -> float:
    return median(metric.value for result in results if result.side == side and (metric := result.metric(name)))
