"""The statistics of a comparison, and the search of a bisection, on made-up measurements."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.analysis.comparison import LOOKS, Comparison, Margins, compare_case, decide, interval
from nightbench.analysis.sampling import median_interval, was_still_warming
from nightbench.analysis.search import Search
from nightbench.records import Case, Metric, Result

CASE = Case("s", "b")
logs = st.lists(st.floats(-1, 1), min_size=2, max_size=30)


def sequential_verdict(draw, tests):
    seen = []
    for look in LOOKS:
        seen += [draw() for _ in range(look - len(seen))]
        if (verdict := decide(seen, tests, Margins())) != "unknown":
            return verdict
    return "unknown"


def compared(a, b, unit="s", name="latency"):
    def result(side, number, value):
        status, metrics = (value, []) if isinstance(value, str) else ("ok", [Metric(name, value, unit)])
        return Result(case=CASE, hardware="h", status=status, metrics=metrics, side=side, process=number)

    results = [result(side, *pair) for side, values in (("A", a), ("B", b)) for pair in enumerate(values)]
    (comparison,) = compare_case(CASE, results, [name], Margins(), 1)
    return comparison


@given(logs, st.integers(1, 1000))
def test_swapping_the_sides_mirrors_the_verdict(values, tests):
    mirrored = {"worse": "better", "better": "worse"}
    verdict = decide(values, tests, Margins())
    assert decide([-value for value in values], tests, Margins()) == mirrored.get(verdict, verdict)


@given(logs)
def test_more_cases_widen_the_interval(values):
    (low, high), (wide_low, wide_high) = interval(values, 1), interval(values, 100)
    assert wide_low <= low <= high <= wide_high


@pytest.mark.parametrize(
    "process",
    [
        lambda rng: rng.gauss(0, 0.03),
        lambda rng: rng.choice([0, 0.2]) + rng.gauss(0, 0.001),
        lambda rng: rng.paretovariate(1.5) / 100,
    ],
    ids=["normal", "two modes", "heavy tail"],
)
def test_equal_sides_are_rarely_called_worse_despite_stopping_early(process):
    rng = random.Random(0)
    trials = [[sequential_verdict(lambda: process(rng) - process(rng), 5) for _ in range(5)] for _ in range(400)]
    assert sum("worse" in verdicts for verdicts in trials) <= 4


def test_a_five_percent_slowdown_is_found_among_fifty_cases():
    rng = random.Random(0)
    verdicts = [sequential_verdict(lambda: rng.gauss(math.log(1.05), 0.02), 100) for _ in range(200)]
    assert verdicts.count("worse") >= 195


@pytest.mark.parametrize(
    ("a", "b", "unit", "verdict"),
    [
        ([1.0] * 6, [1.01] * 6, "s", "same"),
        ([1.0] * 6, [1.03] * 6, "s", "worse"),
        ([1.0] * 6, [1.2] * 6, "tokens/s", "better"),
        ([1.0] * 3, [1.0] * 3, "s", "unknown"),
        ([1.0] * 6, [0.8, 1.3] * 3, "s", "unknown"),
        ([0.0] * 6, [1e6] * 6, "B", "same"),
        ([0.0] * 6, [5e7] * 6, "B", "worse"),
        ([1.0] * 2, ["crashed"] * 2, "s", "worse"),
        (["failed"] * 2, ["failed"] * 2, "s", "unknown"),
        ([1.0] * 6, ["crashed"] + [1.0] * 5, "s", "unknown"),
        ([1.0] * 8, ["crashed", 1.0, 1.0, 1.0] * 2, "s", "unknown"),
        ([1.0] * 14, ["crashed", 1.0] * 7, "s", "worse"),
        ([0.0] * 8, [3.0] * 8, "count", "worse"),
        ([1.0], ["skipped"], "s", "unknown"),
    ],
)
def test_verdicts(a, b, unit, verdict):
    assert compared(a, b, unit).verdict == verdict


def test_the_median_s_interval_covers_it():
    rng = random.Random(0)
    intervals = [median_interval([rng.lognormvariate(0, 1) for _ in range(30)]) for _ in range(1000)]
    assert sum(low <= 1 <= high for low, high in intervals) >= 940


def test_a_late_drop_is_warm_up_and_noise_is_not():
    assert was_still_warming([2.0] * 10 + [1.0] * 10)
    assert not was_still_warming([1.0, 2.0] * 10)


@given(st.integers(1, 64).flatmap(lambda n: st.tuples(st.just(n), *[st.sets(st.integers(1, n), max_size=3)] * 2)))
def test_the_search_brackets_every_step_whatever_cannot_be_measured(drawn):
    last, culprits, unbuildable = drawn
    unbuildable -= {last}

    def measure(good, bad, to_a_verdict=True):
        assert good not in unbuildable
        ratio = 1.1 ** sum(good < culprit <= bad for culprit in culprits)
        verdict = "worse" if ratio > 1 else "same"
        return None if bad in unbuildable else Comparison(case=CASE, hardware="h", ratio=ratio, verdict=verdict)

    steps = Search(measure, 0.02, lambda: False).steps(last, measure(0, last))
    assert all(any(step.good < culprit <= step.bad for step in steps) for culprit in culprits)
    assert all(culprits & set(range(step.good + 1, step.bad + 1)) for step in steps)
    assert all(set(range(step.good + 1, step.bad)) <= unbuildable for step in steps)
