"""Stores with a history, findings and verdicts, for the tests of Slack and the dashboard."""

from datetime import timedelta

import numpy as np

from nightbench.analysis.findings import Cause, Change, Finding, Outcome, Series
from nightbench.analysis.gate_verdict import Check, Verdict
from nightbench.config.loading import load_config
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.runner.coverage import plan_note
from nightbench.runner.lockfile import Lock
from nightbench.runner.runs import Job
from nightbench.store.findings import finding_note
from support import write

HARDWARE = "NVIDIA H100"
MATMUL = Case("attention", "matmul", {"size": 256})


def configured(text="", path="nightbench.toml"):
    return load_config(write(path, text))


def measured(case, seconds, *more, hardware=HARDWARE):
    samples = [seconds * factor for factor in (0.98, 1, 1.05)]
    metrics = [Metric("latency", seconds, "s", samples=samples), *more]
    return Result(case=case, hardware=hardware, status="ok", metrics=metrics, context={"driver": "570.1"})


def failed(case, reason="RuntimeError: boom", log=None):
    return Result(case=case, hardware=HARDWARE, status="failed", reason=reason, log=log)


def add_night(store, days_ago, results, *, missing=(), torch="2.9.0", origin="nightly", branch="main", label=None):
    """A whole run as a flow stores it: its request, plans, lock and results, and that it was judged."""
    began = now() - timedelta(days=days_ago)
    run_id = f"{origin}-{branch}-{days_ago}"
    run = Run(id=run_id, timestamp=began, origin=origin, branch=branch, label=label, commit=f"{days_ago:07}abc" * 4)
    lock = Lock(name="main", platform="linux", python="3.11", requirements=f"numpy==2.1.0\ntorch=={torch}\n")
    cases = [*(result.case for result in results), *missing]
    jobs = [Job(suite) for suite in dict.fromkeys(case.suite for case in cases)]
    store.add(
        run,
        Note("run", "", {"jobs": [vars(job) for job in jobs]}),
        Note("lock", "main@linux", lock.to_note()),
        Note("judged", run.id, {"rows": len(results), "new": [], "grown": [], "recovered": [], "refuted": []}),
        *(plan_note(job, [case for case in cases if case.suite == job.suite]) for job in jobs),
        *(Result(**vars(result) | {"environment": lock.id}) for result in results),
    )
    store.seal(run.id)
    return run


def noisy(level, count, seed=0):
    return (level * np.random.default_rng(seed).normal(1, 0.01, count)).tolist()


def a_finding(name="f1", *cases, kind="regression", ratio=1.25, days_ago=0, confirmed=True, reason=None, **fields):
    at = now() - timedelta(days=days_ago)
    values = {"reason": reason} if reason else {"before": 0.010, "after": 0.010 * ratio, "unit": "s"}
    changes = tuple(
        Change(
            series=Series(*case.key, HARDWARE, "" if reason else "latency"),
            changed_at=at,
            good_run=f"nightly-main-{days_ago + 1}",
            bad_run=f"nightly-main-{days_ago}",
            outcome=Outcome("confirmed", ratio, ratio - 0.02, ratio + 0.02) if confirmed else None,
            **values,
        )
        for case in cases or [MATMUL]
    )
    fields = {"cause": Cause(good_commit="a" * 40, bad_commit="b" * 40)} | fields
    return Finding(
        id=name, kind=kind, branch="main", raised_at=at, raised_run=changes[0].bad_run, changes=changes, **fields
    )


def raise_findings(store, *findings):
    store.add(None, *map(finding_note, findings))
    return findings[0]


def a_verdict(verdict="fail", label="v2.0", run_id="release-1", days_ago=0, reason="10.0 ms → 12.5 ms, limit 5%"):
    blocker = Check(state="worse", suite="attention", benchmark="matmul", hardware=HARDWARE, reason=reason)
    blockers = (blocker,) if verdict == "fail" else ()
    return Verdict(
        verdict=verdict,
        why="1 case is slower than the policy allows." if blockers else "Everything is within the limits.",
        label=label,
        baseline="v1.0",
        run_id=run_id,
        at=now() - timedelta(days=days_ago),
        counts={"worse": len(blockers)},
        blockers=blockers,
    )
