"""A release's verdict, from the records of its run. Beside the usual ones, these notes are in it:

release        {name, commit, run}: the baseline, and the stored run that has its locks if there is one
baseline_lock  key: ENVIRONMENT@PLATFORM. As a `lock`, with `stored`: whether it comes from that run
compared       key: the job. {trouble}: why the comparison is incomplete, or null
"""

from dataclasses import dataclass, replace
from typing import Self

from nightbench.analysis.gate import Gate
from nightbench.analysis.gate_paired import PairedEvidence
from nightbench.analysis.gate_verdict import UNSETTLED, Check, Verdict
from nightbench.analysis.policy import Policy
from nightbench.config.loading import Config
from nightbench.experiments.verdicts import compare_command, conclude, differences
from nightbench.records import BROKEN, SETUP, Result, now
from nightbench.report.reproduce import reproduce_command
from nightbench.report.text import counted
from nightbench.runner.coverage import coverage_of
from nightbench.runner.lockfile import Lock
from nightbench.runner.runs import Job, Request
from nightbench.store import RunRecords, Store


@dataclass(frozen=True)
class Baseline:
    name: str
    commit: str | None
    run: str | None = None

    @classmethod
    def of(cls, records: RunRecords) -> Self | None:
        body = records.note("release")
        return cls(body["name"], body["commit"], body["run"]) if body else None


def job_results(records: RunRecords, job: Job) -> list[Result]:
    """The candidate's tracked results, and both sides' processes."""
    return [
        result
        for result in (*records.tracked(), *(one for one in records.results if one.side))
        if Job(result.case.suite, result.worker) == job and result.case.benchmark != SETUP
    ]


def judge_release(config: Config, store: Store, records: RunRecords) -> Verdict:
    run, baseline, jobs = records.run, Baseline.of(records), Request.of(records).jobs
    assert baseline
    gate = Gate(Policy(config.gate, now().date()))
    results = {job: job_results(records, job) for job in jobs}
    examined = []
    for job, expected in _expected(store, baseline, results).items():
        trouble = _trouble(records, job, results[job]) if job in results else "the release does not run its suite here"
        examined.append(PairedEvidence(results.get(job, []), expected=expected, trouble=trouble, shares=len(jobs)))
        gate.examine(examined[-1])
        if trouble and job in results:
            gate.lacks_suite(job.suite, job.worker, trouble)
    old, new = ([note.body for note in records.notes if note.kind == kind] for kind in ("baseline_lock", "lock"))
    resolved = sorted({body["name"] for body in old if not body["stored"]})
    unlocked = f"{baseline.name} has no stored lock of {', '.join(resolved)}, so it was given today's dependencies."
    old_side = f"run:{baseline.run}" if baseline.run and not resolved else f"ref:{baseline.commit}"
    resume = f"nightbench release --resume {run.id}"

    def reproduce(check: Check) -> str | None:
        if check.scope not in ("case", "geomean"):
            return resume if check.hardware or check.suite else None
        return (
            reproduce_command(check.case, run.id)
            if check.limit is None
            else compare_command(old_side, f"run:{run.id}", check)
        )

    pairs = sum(result.side == "A" for result in records.results)
    verdict = conclude(
        gate,
        reproduce,
        [unlocked] if resolved else [],
        label=run.label or run.id,
        baseline=baseline.name,
        run_id=run.id,
        commit=run.commit,
        baseline_commit=baseline.commit,
        method=f"From an interleaved comparison of {counted(pairs, 'pair')} of processes.",
        differences=differences(map(lock_of, old), map(lock_of, new), examined),
    )
    return replace(verdict, commands=(resume,)) if verdict.counts.keys() & set(UNSETTLED) else verdict


def lock_of(body: dict[str, object]) -> Lock:
    return Lock.from_note({name: value for name, value in body.items() if name != "stored"})


def _expected(store: Store, baseline: Baseline, results: dict[Job, list[Result]]) -> dict[Job, list[Result]]:
    """What the baseline measured in its own run, by the job that should measure it now, whether or not there is one."""
    expected: dict[Job, list[Result]] = {job: [] for job in results}
    by_hardware = {(job.suite, one.hardware): job for job, found in results.items() for one in found}
    by_suite = {job.suite: job for job in reversed(results)}
    for result in store.read_run(baseline.run).tracked() if baseline.run else ():
        if result.status == "ok" and result.case.benchmark != SETUP:
            job = Job(result.case.suite, result.worker)
            if job not in results:  # a fleet has come or gone since
                elsewhere = job if job.worker else by_suite.get(job.suite, job)
                job = by_hardware.get((job.suite, result.hardware), elsewhere)
            expected.setdefault(job, []).append(result)
    return expected


def _trouble(records: RunRecords, job: Job, results: list[Result]) -> str:
    """Why the job as a whole tells nothing, or less than it should."""
    setup, compared = coverage_of(records, job).setup, records.note("compared", job.key)
    if setup and setup.status == "skipped":
        return ""
    if not compared:
        return (setup and setup.reason) or "it was never compared"
    if compared["trouble"]:
        return str(compared["trouble"])
    old = [result for result in results if result.side == "A"]
    broken = [result for result in old if result.status in BROKEN]
    if broken and not any(result.status == "ok" for result in old):
        return f"none of its cases works in the baseline: {broken[0].reason}"
    return ""
