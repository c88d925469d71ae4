"""Names the commit or the package behind a change.

The way from the good environment to the bad one is laid out as a path: first each package changes, then each
commit lands. The first cut falls between the two, which separates dependencies from the project.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from nightbench.analysis.comparison import LOOKS, Comparison, Margins, standard_error
from nightbench.analysis.findings import Cause, Change, Culprit, Finding, OperatorGrowth, PackageChange
from nightbench.analysis.search import Search, Step
from nightbench.config.loading import Config
from nightbench.experiments.comparing import Experiment, Question, has_verdict, needs_cold_cache
from nightbench.experiments.confirming import rebuildable_lock
from nightbench.experiments.pairs import LivePairs, open_pairs
from nightbench.records import LATENCY, Case
from nightbench.report.progress import PrintedProgress
from nightbench.report.text import change
from nightbench.runner.lockfile import PYTHON, Lock, package_changes
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.runner.repository import GitError, Repository
from nightbench.runner.runs import Job
from nightbench.store import Store
from nightbench.store.findings import find, load_findings, record_cause

_STEERING_ERRORS = 6  # standard errors in the whole change, so that three lie between either answer and the middle
_PROFILES = 3
_MOST_OPERATORS = 5
_SMALLEST_SHARE = 0.1  # of the step's growth, for an operator to be listed


class Bisection:
    def __init__(self, config: Config, experiment: Experiment, case: Case, metric: str) -> None:
        """An empty metric asks where the case broke."""
        self._config, self._case, self._metric = config, case, metric
        self._experiment = replace(experiment, progress=Progress())
        self._say = experiment.progress.say
        self._margins = Margins(config.compare.min_change, config.compare.same_within)
        self._repository = Repository(config.project.repo) if config.project else None

    def explain(self, good: Lock, bad: Lock, whole: Comparison | None = None) -> Cause:
        """`whole` is the comparison of the two, if it has been made already."""
        packages = tuple(PackageChange(*one) for one in package_changes(good, bad))
        cause = Cause(good_commit=good.commit, bad_commit=bad.commit, packages=packages)
        whole = whole or self._compare(good, bad)
        if not whole or whole.verdict != "worse":
            return replace(cause, remark="The change did not show when both versions were measured again.")
        # A step must be told from no step, so the margins shrink with a small change.
        same_within = min(self._margins.same_within, max(self._margins.min_change, (whole.harm - 1) / 2))
        self._margins = replace(self._margins, same_within=same_within)
        try:
            path, cut = _path(good, bad, self._commits(good.commit, bad.commit))
            culprits = self._culprits(path, whole, cut or None)
        except GitError as error:
            return replace(cause, remark=str(error))
        remark = None
        if self._experiment.out_of_time:
            remark = "The time for the bisection ran out. Raise compare.bisect_budget."
        elif not culprits:
            remark = "No single step explains the change: it is spread over many, or lost in noise."
        operators = self._operators(good, bad, whole) if self._metric == LATENCY else ()
        return replace(cause, culprits=tuple(culprits), operators=operators, remark=remark)

    def _culprits(self, path: list[Lock], whole: Comparison, cut: int | None = None) -> list[Culprit]:
        def can_steer(one: Comparison) -> bool:
            error = standard_error(one.logs) if len(one.logs) >= LOOKS[0] else math.inf
            return has_verdict(one) or error < math.log(whole.harm) / _STEERING_ERRORS

        def measure(good: int, bad: int, to_a_verdict: bool) -> Comparison | None:
            return self._compare(path[good], path[bad], None if to_a_verdict or bad == good + 1 else can_steer)

        search = Search(measure, self._margins.min_change, lambda: self._experiment.out_of_time)
        return [culprit for step in search.steps(len(path) - 1, whole, cut) for culprit in self._blame(path, step)]

    def _blame(self, path: list[Lock], step: Step) -> list[Culprit]:
        before, after = path[step.bad - 1], path[step.bad]
        others = tuple(_difference(path[at - 1], path[at]) for at in range(step.good + 1, step.bad))
        if after.commit == before.commit or not (after.commit and self._repository):
            return [
                Culprit(package=name, old=old, new=new, ratio=step.evidence.ratio, candidates=others)
                for name, old, new in package_changes(before, after)
            ]
        parents, author, subject = self._git("log", "-1", "--format=%P%x00%an%x00%s", after.commit).split("\0")
        if not others and (inside := self._within_merge(after, parents.split())):
            return inside
        return [
            Culprit(commit=after.commit, subject=subject, author=author, ratio=step.evidence.ratio, candidates=others)
        ]

    def _within_merge(self, merge: Lock, parents: list[str]) -> list[Culprit]:
        """The culprits on a branch that was merged. There are none if only the merge itself is slow."""
        for tip in parents[1:]:
            try:
                base = self._git("merge-base", parents[0], tip)
            except GitError:
                continue  # unrelated histories
            path = [replace(merge, commit=commit) for commit in (base, *self._commits(base, tip))]
            whole = self._compare(path[0], path[-1])
            if whole and whole.verdict == "worse" and (found := self._culprits(path, whole)):
                return found
        return []

    def _commits(self, good: str | None, bad: str | None) -> list[str]:
        """The main line after good, up to bad. Merged branches are entered only if their merge is at fault."""
        if not (good and bad) or good == bad:
            return []
        if self._git("rev-list", "--max-count=1", good, f"^{bad}"):
            raise GitError(f"{good[:10]} is not an ancestor of {bad[:10]}, so no commits lie between them.")
        return self._git("rev-list", "--first-parent", "--reverse", bad, f"^{good}").split()

    def _git(self, *arguments: str) -> str:
        if not self._repository:
            raise GitError("nightbench.toml has no [project] to take the commits from.")
        self._repository.fetch()
        return self._repository.git(*arguments)

    def _compare(self, a: Lock, b: Lock, can_steer: Callable[[Comparison], bool] | None = None) -> Comparison | None:
        """To a verdict, or else only to an estimate that is good enough to steer by."""
        metrics = [self._metric or LATENCY]
        cold = needs_cold_cache(self._config.suites[self._case.suite], metrics)
        question = Question(self._case, metrics, self._margins, can_steer or has_verdict, cold, rough=bool(can_steer))
        if not self._metric:
            question = replace(question, settled=lambda one: one.pairs > 0)
        names = f"{b.commit:.10} against {a.commit:.10}" if a.commit != b.commit else f"With {_difference(a, b)}"
        try:
            with open_pairs(self._config, self._case.suite, a, b) as pairs:
                found = self._experiment.compare(pairs, a, b, [question])
        except Failure as failure:
            self._say(f"{names:.100}: cannot be measured. {failure.reason:.200}")
            return None
        one = next((one for one in found if one.metric == self._metric), found[0])
        if not self._metric and one.pairs:
            one = replace(one, verdict="same", ratio=1.0)
        elif can_steer and one.ratio:
            one = replace(one, verdict="unknown")
        self._say(f"{names:.100}: {change(one.ratio) if one.ratio else one.reason}")
        has_values = one.a is not None and one.b is not None
        return one if has_values or (not self._metric and one.verdict == "worse") else None

    def _operators(self, good: Lock, bad: Lock, whole: Comparison) -> tuple[OperatorGrowth, ...]:
        try:
            with open_pairs(self._config, self._case.suite, good, bad) as pairs:
                if not isinstance(pairs, LivePairs):
                    return ()
                rounds = [[pairs.operators(self._case, side) for side in "AB"] for _ in range(_PROFILES)]
        except Failure:
            return ()
        names = {name for _, after in rounds for name in after}
        growths = [
            OperatorGrowth(name, *(median(profiles[side].get(name, 0.0) for profiles in rounds) for side in (0, 1)))
            for name in names
            if all(after.get(name, 0.0) > before.get(name, 0.0) for before, after in rounds)
        ]
        least = _SMALLEST_SHARE * (whole.a or 0.0) * (whole.harm - 1)
        grown = [one for one in growths if one.after - one.before >= least]
        return tuple(sorted(grown, key=lambda one: one.before - one.after)[:_MOST_OPERATORS])


def bisect_finding(config: Config, store: Store, run_id: str, job: Job, finding_id: str) -> None:
    """Bisect a finding on the series that shows it best, and store the cause."""
    finding = find(load_findings(store), finding_id)
    telling = telling_change(finding)
    environment = config.suites[job.suite].environment
    good, bad = (rebuildable_lock(store, run, environment) for run in (telling.good_run, finding.raised_run))
    cause = Cause(remark="It cannot be bisected: one of its runs has no lock that can be rebuilt.")
    if good and bad:
        experiment = Experiment(
            store=store,
            run=store.read_run(run_id).run,
            purpose="bisection",
            deadline=time.monotonic() + config.compare.bisect_budget,
            worker=job.worker,
            progress=PrintedProgress(),
        )
        experiment.progress.say(f"Bisecting finding {finding.id} on {telling.series.case.name}")
        cause = Bisection(config, experiment, telling.series.case, telling.series.metric).explain(good, bad)
    record_cause(store, finding, cause)


def is_worth_bisecting(finding: Finding) -> bool:
    """Drift is left out: it has no single cause, and would spend the night's budget on finding that out."""
    return finding.confirmed and finding.kind in ("regression", "broken", "incorrect") and not finding.cause.culprits


def telling_change(finding: Finding) -> Change:
    """A confirmed change, in time if there is one, since only time can be traced to operators."""
    return min(finding.changes, key=lambda one: (not one.outcome, one.series.metric != LATENCY))


def _path(good: Lock, bad: Lock, commits: list[str]) -> tuple[list[Lock], int]:
    """The versions from good to bad, one change apart, and the place of the last before the commits.

    New packages come first, since upgrades may need them. Dropped ones go last, since older commits do.
    """
    path = [good]

    def change_package(name: str) -> None:
        last = path[-1]
        pins = {other: pin for other, pin in (last.pins | {name: bad.pins.get(name, "")}).items() if pin}
        requirements = "\n".join(pins[other] for other in sorted(pins))
        python = bad.python if name == PYTHON else last.python
        path.append(replace(bad, commit=last.commit, python=python, requirements=requirements))

    changes = package_changes(good, bad)
    for name, _, new in sorted(changes, key=lambda one: one[1] is not None):
        if new:
            change_package(name)
    cut = len(path) - 1
    path += [replace(path[cut], commit=commit) for commit in commits]
    for name, _, new in changes:
        if not new:
            change_package(name)
    return [good, *path[1:-1], bad], cut


def _difference(before: Lock, after: Lock) -> str:
    if before.commit != after.commit:
        return after.commit or ""
    return ", ".join(f"{name} {new or 'removed'}" for name, _, new in package_changes(before, after))
