"""The tasks of a run, from its plan to its summary. They pass ids, and find everything else in the store."""

import threading
from dataclasses import replace

from prefect import runtime, task

from nightbench.config.loading import Config, load_config
from nightbench.records import Origin, Profile
from nightbench.report.summary import Summary
from nightbench.runner.claims import Round, new_round
from nightbench.runner.closing import close_run
from nightbench.runner.coverage import coverage_of
from nightbench.runner.infrastructure import is_passing
from nightbench.runner.processes import Failure
from nightbench.runner.runs import Job, Request, record_setup_failure, setup_result
from nightbench.runner.sweep import measure_suite
from nightbench.runner.watching import run_of_flow
from nightbench.store.shared import SharedStore
from nightbench.tasks.fleet import FlowProgress, Piece, adopt, at_once, begin, open_store, sending
from nightbench.tasks.prefect_api import leave_artifact
from nightbench.tasks.sending import GivenUp, Interrupted, cancel_work


@task
def plan(origin: Origin, request: Request, profile: Profile, ref: str | None, label: str | None) -> str:
    return begin(load_config(), origin, request, profile=profile, label=label, ref=ref)


def run_to_carry_on(resume: str | None) -> str | None:
    """The run that was asked for, or the one that this flow run began before it crashed."""
    store = open_store(load_config())
    if not resume and runtime.flow_run.run_count > 1:
        resume = run_of_flow(store, str(runtime.flow_run.id))
    if resume:
        adopt(store, resume)
        cancel_work(resume, "The run was resumed.")
    return resume


def measure_all(run_id: str) -> None:
    """Measure what the run lacks. One suite's trouble is recorded, and does not stop the others."""
    config = load_config()
    store = open_store(config)
    jobs = Request.of(store.read_run(run_id)).jobs

    if any(job.worker for job in jobs):
        store.connect().close()  # once, where each job's thread would bring the index up to date

    def attempt(piece: Piece, stop: threading.Event) -> None:
        if not coverage_of(store.read_run(run_id), piece.job).unfinished:
            return
        if not piece.job.worker:
            measure(config, store, run_id, piece.job)
            return
        with new_round(store, run_id, piece.job) as name:
            everyone = not config.suites[piece.job.suite].command  # a command cannot be divided
            ends = sending(config, run_id, replace(piece, arguments={"round_name": name}), stop).wait(everyone=everyone)
        job = coverage_of(store.read_run(run_id), piece.job)
        FlowProgress().say(f"{piece.job.key}: {job.trouble or f'{len(job.results)} cases are done'}")
        if job.unfinished and job.trouble:
            errors = sorted(filter(None, ends), key=lambda error: isinstance(error, GivenUp))
            raise errors[0] if errors else Interrupted("The workers left them unmeasured.")

    errors = at_once(config, run_id, [Piece(job, measure) for job in jobs], attempt)
    records = store.read_run(run_id)
    for job, error in zip(jobs, errors, strict=True):
        covered = coverage_of(records, job)
        if not covered.unfinished and covered.setup:  # one worker failed, and the others made up for it
            store.add(records.run, setup_result(records, job, None))
        elif error and covered.unfinished and not (covered.setup and str(covered.setup.reason) in str(error)):
            record_setup_failure(store, records, [job], Failure("failed", str(error)))


def measure(config: Config, store: SharedStore, run_id: str, job: Job, round_name: str | None = None) -> None:
    """This machine's part of a suite. It raises what stopped it, which is already recorded."""
    claims = Round(store, round_name) if round_name else None
    failure = measure_suite(config, store, run_id, job, FlowProgress(), claims=claims)
    if failure and failure.status != "skipped":
        raise (Interrupted if is_passing(failure) else GivenUp)(failure.reason)


@task
def aggregate(run_id: str) -> None:
    """Record what the run lacks, seal its records, and bring DuckDB's index up to date."""
    store = open_store(load_config())
    close_run(store, run_id)
    store.connect().close()


@task
def summarise(run_id: str) -> list[str]:
    """Leave the summary in Prefect's UI, and return what makes the run incomplete."""
    summary = Summary(open_store(load_config()), run_id)
    leave_artifact(f"{summary.run.origin}-summary", summary.markdown(), summary.headline())
    return summary.troubles
