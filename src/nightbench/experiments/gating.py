"""`nightbench gate`, the verdict from stored runs, and `nightbench remeasure`, which adds the runs that it lacks."""

import shlex
from dataclasses import dataclass, replace

from nightbench.analysis.findings import Series
from nightbench.analysis.gate import Gate
from nightbench.analysis.gate_stored import FROM_HISTORY, FROM_THE_RUNS, StoredEvidence
from nightbench.analysis.gate_verdict import UNSETTLED, Check, Verdict
from nightbench.analysis.policy import Policy
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.experiments.verdicts import compare_command, conclude, differences
from nightbench.records import Case, Run, now
from nightbench.report.reproduce import reproduce_command
from nightbench.report.text import counted
from nightbench.runner.lockfile import Lock
from nightbench.runner.progress import Progress
from nightbench.store import Store
from nightbench.store.history import tracked_runs
from nightbench.store.named_runs import (
    NamedRuns,
    load_gaps,
    load_locks,
    load_noise_history,
    load_outcomes,
    require_runs,
)
from nightbench.store.releases import last_passed, read_verdicts
lazy from nightbench.experiments.release_verdict import Baseline, judge_release
lazy from nightbench.runner.coverage import plan_note
lazy from nightbench.runner.processes import Failure
lazy from nightbench.runner.runs import Job, Request, begin_run, lock_for
lazy from nightbench.runner.sweep import measure_suite, open_host


@dataclass(frozen=True)
class _Side:
    named: NamedRuns
    locks: list[tuple[str, Lock]]  # with the id of each one's run

    def source(self, config: Config, suite: str) -> Run | None:
        """The run in whose environment the suite can be measured again."""
        wanted = config.suites[suite].environment if suite in config.suites else None
        locks = [(run_id, lock) for run_id, lock in self.locks if lock.name == wanted]
        first = next((run_id for run_id, lock in locks if lock == locks[-1][1]), None)
        return next((run for run in self.named.runs if run.id == first), None)


def gate_runs(config: Config, store: Store, candidate: str, baseline: str | None) -> Verdict:
    """A release is judged again from its own comparison, under today's policy, unless other runs have followed it."""
    return _judge(config, store, candidate, baseline)[0]


def remeasure(
    config: Config, store: Store, candidate: str, baseline: str | None, repeats: int, progress: Progress
) -> Verdict:
    """Measure the unsettled cases again, on both sides in turn and under their names, and give the new verdict."""
    verdict, sides = _judge(config, store, candidate, baseline)
    if not sides:
        raise InputError(
            f"'{candidate}' is a release. To measure more of it: nightbench release --resume {verdict.run_id}"
        )
    for number in range(repeats):
        cases = _unsettled_cases(verdict)
        possible = {suite: one for suite, one in cases.items() if all(side.source(config, suite) for side in sides)}
        if cases and not possible and not number:
            raise InputError(f"nightbench has no environment for {', '.join(cases)}. {_import_advice(verdict)}")
        if not possible:
            break
        progress.say(f"Round {number + 1} of {repeats}: {counted(sum(map(len, possible.values())), 'case')}")
        for suite, wanted in possible.items():
            for side in sides[:: -1 if number % 2 else 1]:
                _repeat(config, store, side, suite, wanted, progress)
        verdict = gate_runs(config, store, candidate, verdict.baseline)
    return verdict


def _judge(config: Config, store: Store, candidate: str, baseline: str | None) -> tuple[Verdict, list[_Side]]:
    with store.connect() as connection:
        runs = tracked_runs(connection)
        new = require_runs(connection, runs, candidate)
        if new.runs[-1].origin == "release":
            records = store.read_run(new.runs[-1].id)
            if (its_own := Baseline.of(records)) and baseline in (None, its_own.name):
                return judge_release(config, store, records), []
        old = require_runs(connection, runs, baseline or last_passed(read_verdicts(connection), candidate).label)
        if {run.id for run in old.runs} & {run.id for run in new.runs}:
            raise InputError(f"'{candidate}' and '{old.name}' name the same run. The baseline must be another.")
        before, _ = load_outcomes(connection, old, is_baseline=True)
        gaps = load_gaps(connection, old, before)
        after, setups = load_outcomes(connection, new, is_baseline=False)
        history = load_noise_history(connection, runs, [old, new], {case.suite for case in before})
        sides = [
            _Side(named, [(run_id, Lock.from_note(body)) for run_id, body in load_locks(connection, named)])
            for named in (old, new)
        ]
    evidence = StoredEvidence(before, after, history, old.runs[0].timestamp, setups)
    gate = Gate(Policy(config.gate, now().date()))
    gate.examine(evidence)
    for suite, gap in sorted(gaps.items()):
        gate.lacks_suite(suite, "", f"the baseline {gap}, so resume that run or repeat it under its label")
    old_locks, new_locks = ([lock for _, lock in side.locks] for side in sides)
    verdict = conclude(
        gate,
        lambda check: _reproduce(config, sides, evidence, check),
        label=candidate,
        baseline=old.name,
        run_id=new.runs[0].id,
        commit=new.commit,
        baseline_commit=old.commit,
        method=_method(gate, old, new),
        differences=differences(old_locks, new_locks, [evidence]),
    )
    return _with_next_steps(config, sides, verdict), sides


def _method(gate: Gate, old: NamedRuns, new: NamedRuns) -> str:
    bases = [check.reason for check in gate.checks if check.scope == "case"]
    sources = {"their own history": bases.count(FROM_HISTORY), "how the runs differ": bases.count(FROM_THE_RUNS)}
    noise = ", and ".join(f"{count:,} series from {source}" for source, count in sources.items() if count)
    compared = f"From {counted(len(new.runs), 'stored run')} against {len(old.runs):,}."
    return f"{compared} Noise: {noise}." if noise else compared


def _reproduce(config: Config, sides: list[_Side], evidence: StoredEvidence, check: Check) -> str | None:
    old, new = (side.source(config, check.suite) for side in sides)
    if not new or check.scope not in ("case", "geomean"):
        return None
    if check.state == "worse" and old and not any(lock.interpreter for side in sides for _, lock in side.locks):
        return compare_command(f"run:{old.id}", f"run:{new.id}", check)
    if check.scope == "geomean":
        return shlex.join(["nightbench", "run", check.suite, "--profile", new.profile or "full", "--from-run", new.id])
    outcome = evidence.candidate.get(Series(*check.case.key, check.hardware, ""))
    command = reproduce_command(check.case, outcome.context["run"] if check.state == "broken" and outcome else new.id)
    # Under the label, the new value counts towards the verdict.
    return f"{command} --label {shlex.quote(new.label)}" if check.state in UNSETTLED and new.label else command


def _with_next_steps(config: Config, sides: list[_Side], verdict: Verdict) -> Verdict:
    possible = [all(side.source(config, suite) for side in sides) for suite in _unsettled_cases(verdict)]
    commands, remarks = [], list(verdict.remarks)
    if any(possible):
        commands.append(shlex.join(["nightbench", "remeasure", verdict.label, "--baseline", verdict.baseline]))
    if not all(possible):
        remarks.append(_import_advice(verdict))
        commands += [f"nightbench import FILE --label {shlex.quote(one)}" for one in (verdict.baseline, verdict.label)]
    return replace(verdict, commands=tuple(commands), remarks=tuple(remarks))


def _import_advice(verdict: Verdict) -> str:
    return (
        "Imported results can only be repeated by the tool that made them. Measure the missing and undecided cases "
        f"twice more on each side, and import them under the labels '{verdict.baseline}' and '{verdict.label}'."
    )


def _unsettled_cases(verdict: Verdict) -> dict[str, list[Case]]:
    """By suite. A geomean takes all of its suite's cases."""
    unsettled = [check for check in verdict.blockers if check.state in UNSETTLED]
    whole = {check.suite for check in unsettled if check.scope == "geomean"}
    by_suite: dict[str, dict[Case, None]] = {}
    for check in (*unsettled, *(one for one in (*verdict.within, *verdict.improvements) if one.suite in whole)):
        if check.scope == "case":
            by_suite.setdefault(check.suite, {})[check.case] = None
    return {suite: list(cases) for suite, cases in by_suite.items()}


def _repeat(config: Config, store: Store, side: _Side, suite: str, cases: list[Case], progress: Progress) -> None:
    source, job = side.source(config, suite), Job(suite)
    assert source
    request = Request(jobs=[job], from_run=source.id)
    run = begin_run(config, store, "run", request, profile=source.profile or "full", label=source.label)
    try:
        if not config.suites[suite].command:
            lock = lock_for(config, store, store.read_run(run.id), config.suites[suite].environment)
            with open_host(config, suite, lock) as host:
                store.add(run, plan_note(job, [case for case in cases if case in host.listing.cases]))
        measure_suite(config, store, run.id, job, progress)
    except Failure as failure:
        progress.say(f"{suite} cannot be measured at {side.named.name}: {failure.reason}")
    finally:
        store.seal(run.id)
