"""The measuring side of a release: which baseline it has, and each job's interleaved comparison with it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from nightbench.analysis.comparison import Comparison
from nightbench.analysis.gate import Gate
from nightbench.analysis.gate_paired import PairedEvidence
from nightbench.analysis.policy import Policy, Subject
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.experiments.comparing import Experiment, Question
from nightbench.experiments.pairs import Unbuildable, open_pairs
from nightbench.experiments.release_verdict import Baseline, job_results, lock_of
from nightbench.records import COMPILE_TIME, LATENCY, Case, Note, Result, Run, now
from nightbench.redaction import redact
from nightbench.report.text import counted
from nightbench.runner.environments import Environments
from nightbench.runner.lockfile import Lock
from nightbench.runner.machine import PLATFORM
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.runner.repository import Repository
from nightbench.runner.runs import Job, Request, lock_for, stored_lock
from nightbench.store import RunRecords, Store
from nightbench.store.history import tracked_runs
from nightbench.store.named_runs import find_runs, load_locks
from nightbench.store.releases import last_passed, read_verdicts

_FRESH = "ref:"  # in front of a baseline, it sets the stored lock aside


def check_release(
    config: Config, store: Store, candidate: str | None, baseline: str | None, label: str | None, resume: str | None
) -> Baseline:
    """The baseline of a release that can be made or resumed. Otherwise it raises InputError, having stored nothing."""
    if resume:
        if not (its_own := Baseline.of(store.read_run(resume))):
            raise InputError(f"The run {resume} is not a release that can be resumed.")
        return its_own
    if not candidate:
        raise InputError("Give the candidate, such as a tag, or the release to --resume.")
    if config.project:
        Repository(config.project.repo).resolve(candidate)
    return _choose_baseline(config, store, baseline, label or candidate)


def _choose_baseline(config: Config, store: Store, wanted: str | None, label: str) -> Baseline:
    """A revision or a stored run, with the run that has its locks if there is one."""
    if wanted and wanted.startswith(_FRESH) and config.project:
        name = wanted.removeprefix(_FRESH)
        return Baseline(name, Repository(config.project.repo).resolve(name).commit)
    with store.connect() as connection:
        if not wanted:
            passed = last_passed(read_verdicts(connection), label)
            return Baseline(passed.label, passed.commit, passed.run_id)
        runs = tracked_runs(connection)
        named = find_runs(connection, runs, wanted)
        locked = {run_id for run_id, _ in load_locks(connection, named)} - set(named.repeats) if named else set()
    commit = None
    if config.project:
        with suppress(InputError):
            commit = Repository(config.project.repo).resolve(wanted).commit
    # A branch may have moved on since a run was given its name.
    stored = [run for run in runs if run.id in locked and commit in (None, run.commit)]
    stored = stored or [run for run in runs if commit and (run.origin, run.commit) == ("release", commit)]
    if stored:
        run = max(stored, key=_preference)
        return Baseline(wanted, run.commit, run.id)
    if not commit:
        revision = "a revision of the project" if config.project else "a revision (nightbench.toml has no [project])"
        raise InputError(f"The baseline '{wanted}' is neither {revision} nor the label or id of a run with a lock.")
    return Baseline(wanted, commit)


def compare_job(config: Config, store: Store, run_id: str, job: Job, progress: Progress) -> None:
    """Add pairs of each case until the gate has decided it, or the budget is spent. It carries on from stored pairs."""
    records = store.read_run(run_id)
    progress.say(f"Comparing '{job.suite}' with the baseline")
    try:
        trouble = _compare(config, store, records, job, progress)
    except Unbuildable as failure:
        side = {"A": "baseline", "B": "candidate"}[failure.side]
        trouble = f"the {side} cannot be built{failure.reason.removeprefix(failure.side)}"
    except Failure as failure:
        trouble = failure.reason
    record_comparison(store, records.run, job, trouble)


def record_comparison(store: Store, run: Run, job: Job, trouble: str | None) -> None:
    store.add(run, Note("compared", job.key, {"trouble": trouble and redact(trouble)}))


def open_cases(config: Config, results: list[Result], shares: int) -> tuple[set[Case], set[Case]]:
    """The cases that the gate has seen, and those of them of which more pairs could change the verdict."""
    evidence, gate = PairedEvidence(results, shares=shares), Gate(Policy(config.gate, now().date()))
    gate.examine(evidence)
    undecided = [check for check in (*gate.checks, *gate.optional) if check.state == "undecided"]
    cases = {check.case for check in undecided if check.scope == "case"}
    if undecided and not cases:  # only the geomean is left
        cases = {check.case for check in gate.checks if check.scope == "case" and check.limit is not None}
    return {result.case for result in results}, cases.union(evidence.unfinished)


@dataclass(frozen=True, kw_only=True)
class _Watched(Experiment):
    """Remembers what it stores, so that the gate itself can say when to stop."""

    results: list[Result] = field(default_factory=list)

    def keep(self, results: Iterable[Result], locks: dict[str, Lock]) -> list[Result]:
        kept = super().keep(results, locks)
        self.results.extend(kept)
        return kept


def _compare(config: Config, store: Store, records: RunRecords, job: Job, progress: Progress) -> str | None:
    environment = config.suites[job.suite].environment
    new = lock_for(config, store, records, environment)
    old = _baseline_lock(config, store, records, new)
    Environments(config).keep(old, "baseline")
    policy, results = Policy(config.gate, now().date()), job_results(records, job)
    tracked = {result.case: result for result in results}

    @cache
    def standing(_count: int) -> tuple[set[Case], set[Case]]:
        return open_cases(config, results, len(Request.of(records).jobs))

    def is_settled(case: Case, _: Comparison) -> bool:
        seen, waiting = standing(len(results))
        return case in seen and case not in waiting

    with open_pairs(config, job.suite, old, new) as pairs:
        questions = []
        for case in pairs.select("full", None):
            result = tracked.get(case)
            if not (result and policy.ignores(Subject.of(result))):
                # Asking for the compile time is what keeps the compiler's caches cold.
                cold = result and COMPILE_TIME in policy.rules(result)
                questions.append(Question(case, [COMPILE_TIME if cold else LATENCY], settled=partial(is_settled, case)))
        deadline = time.monotonic() + config.gate.budget
        experiment = _Watched(
            store=store,
            run=records.run,
            purpose="comparison",
            deadline=deadline,
            worker=job.worker,
            progress=progress,
            results=results,
        )
        experiment.compare(pairs, old, new, questions, earlier=[result for result in results if result.side])
    unseen = {question.case for question in questions} - {result.case for result in results}
    return f"the budget was spent before {counted(len(unseen), 'case')} of the baseline had a turn" if unseen else None


def _baseline_lock(config: Config, store: Store, records: RunRecords, new: Lock) -> Lock:
    """The lock that the baseline was measured with, or else its commit with as many of today's packages as it takes."""
    key, baseline = f"{new.name}@{PLATFORM}", Baseline.of(records)
    assert baseline
    if body := records.note("baseline_lock", key):
        return lock_of(body)
    lock = stored_lock(store.read_run(baseline.run), new.name) if baseline.run else None
    stored = bool(lock and not lock.interpreter)
    if not (lock and stored):
        if not (config.project and baseline.commit):
            raise Failure("failed", f"the baseline has no lock of '{new.name}' that can be rebuilt on {PLATFORM}")
        try:
            lock = Environments(config).resolve(new.name, baseline.commit, prefer=new)
        except Failure as failure:
            raise Unbuildable("A", failure) from None
    store.add(records.run, Note("baseline_lock", key, lock.to_note() | {"stored": stored}))
    return lock


def _preference(run: Run) -> tuple[bool, bool, float]:
    return run.origin == "release", run.profile == "full", run.timestamp.timestamp()
