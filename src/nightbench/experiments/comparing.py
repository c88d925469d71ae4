"""Measures pairs of each case until its verdict is clear, or the time is spent."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from nightbench.analysis.comparison import LOOKS, Comparison, Margins, compare_case
from nightbench.config.compare import CompareConfig
from nightbench.config.suites import SuiteConfig
from nightbench.experiments.pairs import Pairs
from nightbench.records import COMPILE_TIME, LATENCY, Case, Purpose, Result, Run
from nightbench.report.text import counted
from nightbench.runner.lockfile import Lock
from nightbench.runner.progress import Progress
from nightbench.store import Store


def has_verdict(comparison: Comparison) -> bool:
    return comparison.verdict != "unknown"


def needs_cold_cache(suite: SuiteConfig, metrics: Collection[str]) -> bool:
    """To see again what a nightly saw. Compiling leaves the step's time alone, but not memory or counts."""
    return suite.compile_cache == "cold" and any(name != LATENCY and "_per_second" not in name for name in metrics)


@dataclass(frozen=True)
class Question:
    """What to find out about one case. Sampling stops once `settled` holds for each of its metrics."""

    case: Case
    metrics: Collection[str]
    margins: Margins = field(default_factory=Margins)
    settled: Callable[[Comparison], bool] = has_verdict
    cold: bool = False  # whether to compile in every process, as asking for the compile time does too
    rough: bool = False  # whether an estimate will do, for which the pairs may share their interpreters

    @classmethod
    def configured(cls, case: Case, settings: CompareConfig) -> Question:
        return cls(case, settings.metrics, Margins(settings.min_change, settings.same_within))


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Where the measurements of a comparison go, and when it must end, by time.monotonic."""

    store: Store
    run: Run
    purpose: Purpose
    deadline: float
    worker: str = ""
    progress: Progress = field(default_factory=Progress)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def keep(self, results: Iterable[Result], locks: dict[str, Lock]) -> list[Result]:
        marked = [
            replace(result, purpose=self.purpose, worker=self.worker, commit=locks[result.side or ""].commit)
            for result in results
        ]
        self.store.add(self.run, *marked)
        return marked

    def compare(
        self,
        pairs: Pairs,
        a: Lock,
        b: Lock,
        questions: Sequence[Question],
        *,
        tests: int | None = None,
        earlier: Iterable[Result] = (),
    ) -> list[Comparison]:
        """Answer the questions in rounds, each of which gives every open case one more pair.

        A round has new interpreters. Forks of one share its memory layout, which can make them all a few percent
        fast or slow, and the interval would take that for a change.

        `tests` counts the cases and metrics of the whole invocation, where that is more than these. `earlier`
        are stored results of the same comparison, to carry on from.
        """
        tests = tests or sum(len(question.metrics) or 1 for question in questions)
        results: dict[Case, list[Result]] = {question.case: [] for question in questions}
        for result in earlier:
            results.get(result.case, []).append(result)

        def answers(question: Question) -> list[Comparison]:
            return compare_case(question.case, results[question.case], question.metrics, question.margins, tests)

        def is_open(question: Question) -> bool:
            return any(one.measurable and not question.settled(one) for one in answers(question))

        def is_due(question: Question, number: int) -> bool:
            latest = max((result.process for result in results[question.case]), default=-1)
            return latest == number - 1 and any(one.measurable for one in answers(question))

        rounds = 0
        for look in LOOKS:
            waiting = [question for question in questions if is_open(question)]
            if not waiting or self.out_of_time:
                break
            minutes = (self.deadline - time.monotonic()) / 60
            self.progress.say(f"Up to {look} pairs of {counted(len(waiting), 'case')} ({minutes:.0f} min left at most)")
            for number in range(look):
                due = [question for question in waiting if is_due(question, number)]
                if rounds and not self.out_of_time and not all(question.rough for question in due):
                    pairs.renew()
                rounds += bool(due)
                for question in takewhile(lambda _: not self.out_of_time, due):
                    pair = pairs.measure(question.case, number, cold=question.cold or COMPILE_TIME in question.metrics)
                    results[question.case] += self.keep(pair, {"A": a, "B": b})
        return [comparison for question in questions for comparison in answers(question)]
