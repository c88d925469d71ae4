"""`nightbench compare` and `nightbench bisect`: two sides, over whole suites."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from nightbench.analysis.comparison import Comparison
from nightbench.analysis.findings import Cause
from nightbench.config.loading import Config
from nightbench.experiments.bisecting import Bisection
from nightbench.experiments.comparing import Experiment, Question
from nightbench.experiments.pairs import Pairs, open_pairs
from nightbench.experiments.sides import Side, lock_sides
from nightbench.records import LATENCY, Note, Origin, Profile, Purpose, Run
from nightbench.runner.lockfile import Lock
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.store import Store


@dataclass
class Versus:
    run: Run
    comparisons: list[Comparison] = field(default_factory=list)
    locks: dict[str, tuple[Lock, Lock]] = field(default_factory=dict)  # by suite
    failures: dict[str, Failure] = field(default_factory=dict)  # the suites that could not be compared


def begin_experiment(store: Store, origin: Origin, sides: tuple[Side, Side], profile: Profile) -> Run:
    run = Run.begin(origin, profile=profile, commit=sides[1].commit)
    store.add(run, Note("run", "", {"a": vars(sides[0]), "b": vars(sides[1])}))
    return run


def compare_suites(
    config: Config,
    store: Store,
    run: Run,
    sides: tuple[Side, Side],
    suites: list[str],
    pattern: str | None,
    progress: Progress,
    purpose: Purpose = "comparison",
) -> Versus:
    versus = Versus(run)
    locks: dict[str, tuple[Lock, Lock]] = {}
    opened: list[tuple[str, Pairs, list[Question]]] = []
    with ExitStack() as stack:
        # Every suite is listed first: the error rate and the budget are shared among all their cases.
        for suite in suites:
            environment = config.suites[suite].environment
            progress.say(f"Setting up both sides of '{suite}'")
            try:
                if environment not in locks:
                    locks[environment] = lock_sides(config, store, sides, environment)
                    notes = zip("AB", locks[environment], strict=True)
                    store.add(run, *(Note("lock", f"{side}:{environment}", lock.to_note()) for side, lock in notes))
                versus.locks[suite] = locks[environment]
                pairs = stack.enter_context(open_pairs(config, suite, *locks[environment]))
                cases = pairs.select(run.profile, pattern)
                opened.append((suite, pairs, [Question.configured(case, config.compare) for case in cases]))
                if len(suites) > 1:
                    pairs.renew()  # so that only one suite's interpreters hold memory at a time
            except Failure as failure:
                versus.failures[suite] = failure
        remaining = sum(len(questions) for _, _, questions in opened)
        tests = remaining * len(config.compare.metrics)
        deadline = time.monotonic() + config.compare.budget
        for suite, pairs, questions in opened:
            share = (deadline - time.monotonic()) * len(questions) / max(remaining, 1)
            remaining -= len(questions)
            until = time.monotonic() + share
            experiment = Experiment(store=store, run=run, purpose=purpose, deadline=until, progress=progress)
            versus.comparisons += experiment.compare(pairs, *versus.locks[suite], questions, tests=tests)
            pairs.renew()
    return versus


def bisect_suites(
    config: Config,
    store: Store,
    run: Run,
    sides: tuple[Side, Side],
    suites: list[str],
    pattern: str | None,
    progress: Progress,
) -> tuple[Comparison | None, Cause]:
    """The comparison that changed most for the worse, and its cause."""
    versus = compare_suites(config, store, run, sides, suites, pattern, progress, "bisection")
    worse = [one for one in versus.comparisons if one.verdict == "worse"]
    if not worse:
        reasons = [f"{suite}: {failure.reason}" for suite, failure in versus.failures.items()]
        seen = "No case is surely worse in BAD than in GOOD." if versus.comparisons else "No case was compared."
        return None, Cause(remark=" ".join([seen, *reasons]))
    whole = max(worse, key=lambda one: (one.metric == LATENCY, one.harm))
    deadline = time.monotonic() + config.compare.bisect_budget
    experiment = Experiment(store=store, run=run, purpose="bisection", deadline=deadline, progress=progress)
    bisection = Bisection(config, experiment, whole.case, whole.metric if whole.pairs else "")
    return whole, bisection.explain(*versus.locks[whole.case.suite], whole)
