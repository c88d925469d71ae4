"""B against A, from pairs of processes.

Processes differ from each other more than samples within one do, so each pair gives one number, the logarithm of
B over A, and the interval is Student's over the pairs. The chance of a false verdict is shared out (Bonferroni)
over every case and metric, and over every time that the pairs are looked at, so it holds wherever sampling stops.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

lazy from scipy.special import stdtrit

from nightbench.records import BROKEN, COMPILE_TIME, LATENCY, Better, Case, Metric, Result, Status

Verdict = Literal["worse", "better", "same", "unknown"]

LOOKS = (4, 6, 8, 11, 15, 20, 28, 40, 64)  # the numbers of pairs at which sampling may stop
FALSE_RATE = 0.01  # of any false `worse` in one invocation
_INTERRUPTED = 2.0  # over the lower quartile: as when one side has to share its core
TIMES_TO_BREAK = 2  # one crash can be chance
# A CPU's resident memory wobbles by this much, and nobody cares about less on a GPU.
MEMORY_FLOOR = 2 << 20


@dataclass(frozen=True)
class Margins:
    min_change: float = 0.02
    same_within: float = 0.05


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One metric of one case. The ratio is B over A, and there is none where a side gave no values."""

    case: Case
    hardware: str
    metric: str = LATENCY
    unit: str = "s"
    better: Better = "lower"
    a: float | None = None
    b: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int = 0
    logs: tuple[float, ...] = ()  # of each pair's ratio
    a_samples: tuple[float, ...] = ()
    verdict: Verdict = "unknown"
    a_status: Status | None = "ok"  # None where the side was never measured
    b_status: Status | None = "ok"
    reason: str | None = None
    undecidable: bool = False

    @property
    def harm(self) -> float:
        """The ratio, turned so that more than 1 is worse. A case that only B breaks is infinitely worse."""
        if self.ratio is None:
            return math.inf if self.verdict == "worse" else 1.0
        return self.ratio if self.better == "lower" else 1 / self.ratio

    @property
    def measurable(self) -> bool:
        """Whether more pairs could tell anything."""
        return not self.undecidable and self.a_status in ("ok", None) and self.b_status in ("ok", None)


def interval(logs: Sequence[float], tests: int) -> tuple[float, float]:
    """Bounds on the mean of the pairs' log ratios. The extra look is the one when the budget runs out."""
    if len(logs) < 2:
        return -math.inf, math.inf
    tail = FALSE_RATE / tests / (len(LOOKS) + 1)
    half = -float(stdtrit(len(logs) - 1, tail)) * standard_error(logs)
    return fmean(logs) - half, fmean(logs) + half


def standard_error(logs: Sequence[float]) -> float:
    """Of the mean. statistics.stdev works in fractions, which is slow."""
    return math.dist(logs, [fmean(logs)] * len(logs)) / math.sqrt(len(logs) * (len(logs) - 1))


def fewest_pairs_for_a_change(tests: int) -> int:
    """Where processes have two modes, a pair lands on (fast, slow) at most one time in four. A few such pairs in a
    row agree closely, which Student's interval would take for certainty, so they must be too many for chance."""
    return max(LOOKS[1], math.ceil(math.log(tests / FALSE_RATE, 4)) + 1)


def decide(logs: Sequence[float], tests: int, margins: Margins) -> Verdict:
    """The verdict on log ratios for which more is worse."""
    if len(logs) < LOOKS[0]:
        return "unknown"
    low, high = interval(logs, tests)
    mean = fmean(logs)
    if abs(mean) >= math.log1p(margins.min_change) and (low > 0 or high < 0):
        if len(logs) < fewest_pairs_for_a_change(tests):
            return "unknown"
        return "worse" if mean > 0 else "better"
    return "same" if max(-low, high) < math.log1p(margins.same_within) else "unknown"


def compare_case(
    case: Case, results: Iterable[Result], metrics: Collection[str], margins: Margins, tests: int
) -> list[Comparison]:
    """Compare those of the metrics that the case has, or all of its own if it has no latency to compare.

    `results` are the case's processes, each with its `side`, and with its pair's number as `process`.
    `tests` is how many cases and metrics the invocation compares in all.
    """
    results = list(results)
    a, b = ({result.process: result for result in results if result.side == side} for side in "AB")
    (a_status, a_reason), (b_status, b_reason) = _standing(a, b, "A"), _standing(b, a, "B")
    blank = Comparison(
        case=case,
        hardware=next((result.hardware for result in results), ""),
        a_status=a_status,
        b_status=b_status,
        reason=b_reason or a_reason or (None if results else "the budget was spent before its turn"),
    )
    pairs = [(a[number], b[number]) for number in sorted(a.keys() & b.keys())]
    pairs = [pair for pair in pairs if pair[0].status == pair[1].status == "ok"]
    if not blank.measurable or not pairs:
        if (a_status == "ok" and b_status in BROKEN) or (b_status == "ok" and a_status in BROKEN):
            return [replace(blank, verdict="worse" if a_status == "ok" else "better")]
        return [blank]
    names = list(dict.fromkeys(metric.name for pair in pairs for metric in pair[0].metrics))
    chosen = [name for name in names if name in metrics] or names * (LATENCY in metrics)
    if not chosen:
        reason = f"it has no metric {' or '.join(metrics)}, only {', '.join(names)}"
        return [replace(blank, metric=next(iter(metrics), ""), reason=reason, undecidable=True)]
    compared = [_compare_metric(blank, name, pairs, margins, tests) for name in chosen]
    # That B broke now and then is no proof of a change, and no ground for calling the two the same.
    flakier = len(_failures(b)) > len(_failures(a))
    return [replace(one, verdict="unknown") if flakier and one.verdict == "same" else one for one in compared]


def compare_all(
    cases: Sequence[Case], results: Iterable[Result], metrics: Collection[str], margins: Margins, tests: int
) -> list[Comparison]:
    by_case: dict[Case, list[Result]] = {case: [] for case in cases}
    for result in results:
        if result.side and result.case in by_case:
            by_case[result.case].append(result)
    return [one for case, found in by_case.items() for one in compare_case(case, found, metrics, margins, tests)]


def turn_ratios(a: Sequence[float], b: Sequence[float]) -> list[float]:
    """B over A for neighbouring turns, which the machine's slower moods hit alike.

    Turns that other load interrupted are left out. They are told by the product of the two, which favours no side.
    """
    turns = list(zip(a, b, strict=False))
    products = sorted(first * second for first, second in turns)
    return [second / first for first, second in turns if first * second <= _INTERRUPTED * products[len(turns) // 4]]


def _failures(results: Mapping[int, Result]) -> list[Result]:
    return [result for result in results.values() if result.status in BROKEN]


def _standing(
    results: Mapping[int, Result], other: Mapping[int, Result], side: str
) -> tuple[Status | None, str | None]:
    """A side is broken if it never works, or if it alone fails too often for a flaw that both sides share."""
    if skipped := [result for result in results.values() if result.status == "skipped"]:
        return "skipped", f"{side} skipped: {skipped[-1].reason}"
    broken = _failures(results)
    if len(results) == len(broken) >= TIMES_TO_BREAK or (0.5 ** len(broken) < FALSE_RATE and not _failures(other)):
        return broken[-1].status, f"{side} {broken[-1].status}: {broken[-1].reason}"
    status: Status | None = "ok" if len(results) > len(broken) else None
    if not broken:
        return status, None
    return status, f"{side} {broken[-1].status} in {len(broken)} of {len(results)} processes: {broken[-1].reason}"


def _compare_metric(
    blank: Comparison, name: str, pairs: list[tuple[Result, Result]], margins: Margins, tests: int
) -> Comparison:
    values: list[tuple[Metric, Metric]] = []
    logs = []
    for a, b in pairs:
        first, second = a.metric(name), b.metric(name)
        # Compiling leaves memory behind that loading from a cache does not.
        alike = name == LATENCY or bool(a.metric(COMPILE_TIME)) == bool(b.metric(COMPILE_TIME))
        if first and second and alike:
            values.append((first, second))
            turns = turn_ratios(a.context.get("turns", ()), b.context.get("turns", ())) if name == LATENCY else []
            logs.append(math.log(median(turns)) if turns else _log_ratio(first, second))
    if not values:
        absent = not any(b.metric(name) for _, b in pairs)
        return replace(blank, metric=name, unit="", reason=f"B does not report {name}" * absent or None)
    unit, better = values[0][0].unit, values[0][0].direction
    level_a, level_b = (median(pair[side].value for pair in values) for side in (0, 1))
    known = replace(blank, metric=name, unit=unit, better=better, a=level_a, b=level_b, pairs=len(logs))
    known = replace(known, a_samples=tuple(sample for first, _ in values for sample in first.samples))
    if not all(map(math.isfinite, logs)):
        # A sign test: every pair must have moved the same way.
        moves = {(second.value > first.value) - (second.value < first.value) for first, second in values}
        sure = len(moves) == 1 and 0.5 ** len(values) < FALSE_RATE / tests
        by_sign: Verdict = "worse" if (level_b > level_a) == (better == "lower") else "better"
        reason = "there is no ratio to or from zero"
        return replace(known, verdict=by_sign if sure else "unknown", reason=reason)
    if unit == "B":
        floor = MEMORY_FLOOR / max(level_a, MEMORY_FLOOR)
        margins = Margins(max(margins.min_change, floor), max(margins.same_within, floor))
    low, high = (math.exp(bound) if abs(bound) < 50 else None for bound in interval(logs, tests))
    verdict = decide(logs if better == "lower" else [-log for log in logs], tests, margins)
    return replace(known, ratio=math.exp(fmean(logs)), low=low, high=high, verdict=verdict, logs=tuple(logs))


def _log_ratio(a: Metric, b: Metric) -> float:
    first, second = (max(one.value, MEMORY_FLOOR) if one.unit == "B" else one.value for one in (a, b))
    if first == second:
        return 0.0
    return math.log(second / first) if first > 0 and second > 0 else math.nan
