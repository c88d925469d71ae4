"""The tasks that a release has and a night has not."""

from dataclasses import asdict

from prefect import task

from nightbench.config.loading import Config, load_config
from nightbench.experiments.release_verdict import judge_release
from nightbench.experiments.releasing import check_release, compare_job, record_comparison
from nightbench.records import Note
from nightbench.report.gate import render_markdown
from nightbench.runner.closing import NO_WORKER
from nightbench.runner.coverage import coverage
from nightbench.runner.runs import Job, Request
from nightbench.store import Store
from nightbench.store.releases import record_verdict
from nightbench.tasks.fleet import FlowProgress, Piece, begin, jobs_for, on_workers, open_store
from nightbench.tasks.prefect_api import leave_artifact


@task
def plan_release(candidate: str | None, baseline: str | None, label: str | None, resume: str | None) -> str:
    config = load_config()
    store = open_store(config)
    chosen = check_release(config, store, candidate, baseline, label, resume)
    if resume:
        return resume
    # Without a project the candidate is the environments as they resolve today, and its name only a label.
    details = {"profile": "full", "label": label or candidate, "ref": candidate if config.project else None}
    commits = [chosen.commit] if chosen.commit else []
    run_id = begin(config, "release", Request(jobs=jobs_for(config, None)), commits, **details)
    store.add(store.read_run(run_id).run, Note("release", "", asdict(chosen)))
    return run_id


def compare_all(run_id: str) -> None:
    """Compare each job with the baseline on its own kind of worker. One job's trouble does not stop the others."""
    config = load_config()
    store = open_store(config)
    records = store.read_run(run_id)
    # A suite that the candidate skips or cannot load is still compared: that it works in the baseline is what fails it.
    jobs = [one.job for one in coverage(records) if not (one.setup and (one.setup.reason or "").startswith(NO_WORKER))]
    for job, error in zip(jobs, on_workers(run_id, [Piece(job, compare) for job in jobs], config), strict=True):
        if error:
            record_comparison(store, records.run, job, str(error))


def compare(config: Config, store: Store, run_id: str, job: Job) -> None:
    compare_job(config, store, run_id, job, FlowProgress())


@task
def decide(run_id: str) -> dict[str, str]:
    """Store the verdict, and leave its report in Prefect's UI."""
    config = load_config()
    store = open_store(config)
    verdict = judge_release(config, store, store.read_run(run_id))
    record_verdict(store, verdict)
    leave_artifact("release-gate", render_markdown(verdict), f"The gate's verdict: {verdict.verdict}")
    return {"verdict": verdict.verdict, "why": verdict.why, "run_id": run_id}
