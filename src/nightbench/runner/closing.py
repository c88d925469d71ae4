"""The end of a flow's run, however it came: what is missing gets its reason, and the troubles are recorded."""

from nightbench.records import Note, Run
from nightbench.runner.coverage import Coverage, coverage, troubles
from nightbench.runner.processes import Failure
from nightbench.runner.runs import record_setup_failure
from nightbench.runner.troubles import Trouble, TroubleKind
from nightbench.store import RunRecords
from nightbench.store.recent import previous_accelerators, previously_measured
from nightbench.store.shared import SharedStore

NO_WORKER = "No worker"  # how the reason starts


def close_run(store: SharedStore, run_id: str, stopped: tuple[TroubleKind, str] | None = None) -> None:
    """Seal the run with a note of kind `end`. `stopped` says how and why its flow broke off, if it did."""
    store.release(store.claims(run_id))  # workers that are still at it store nothing more
    records = store.read_run(run_id)
    run, found = records.run, []
    jobs = [] if run.origin == "bisect" else coverage(records)  # a bisection plans no cases
    if run.origin in ("nightly", "commit"):  # a release or a bisection gives its own verdict on what it lacks
        found = [*_troubles_of(records, jobs), *_lost_accelerators(store, run, jobs), *_newly_skipped(store, run, jobs)]
    if stopped:
        kind, why = stopped
        unexplained = [one.job for one in jobs if one.unfinished and not one.setup]
        record_setup_failure(store, records, unexplained, Failure("crashed", why))
        explained = {job.key for job in unexplained}
        found = [trouble for trouble in found if trouble.job and trouble.job not in explained]
        lacking = f" Unfinished: {', '.join(sorted(explained))}." if explained else ""
        found.append(Trouble(f"{run_id}:{kind}", kind, f"{why}{lacking}", run_id))
    latest = {note.key: note for note in records.notes if note.kind == "trouble"}
    standing = [
        Trouble.from_note(key, note.body, note.written_at) for key, note in latest.items() if not note.body["resolved"]
    ]
    notes = [one.note() for one in found if one.id not in {earlier.id for earlier in standing}]
    if not stopped:
        notes += [one.note(resolved=True) for one in standing if one.id not in {still.id for still in found}]
    store.add(run, *notes, Note("end", "", {"stopped": stopped and stopped[0]}))
    store.seal(run_id)


def _troubles_of(records: RunRecords, jobs: list[Coverage]) -> list[Trouble]:
    run = records.run
    found = [
        Trouble(f"{run.id}:{_kind(one)}:{one.job.key}", _kind(one), f"{one.job.key}: {why}", run.id, one.job.key)
        for one in jobs
        if (why := one.trouble)
    ]
    if not any(one.having("ok") for one in jobs):
        why = "" if found else f" {troubles(records)[0]}".removesuffix(" Nothing was measured.")
        found.append(Trouble(f"{run.id}:empty", "empty", f"The {run.origin} run measured nothing.{why}", run.id))
    return found


def _lost_accelerators(store: SharedStore, run: Run, jobs: list[Coverage]) -> list[Trouble]:
    """A suite that requires no device drops to the CPU when a driver or a wheel breaks, and its series end."""
    on_cpu = [one.job for one in jobs if {result.device for result in one.results} == {"cpu"}]
    before = previous_accelerators(store, run) if on_cpu else {}
    found = []
    for job in on_cpu:
        if hardware := before.get((job.suite, job.worker)):
            why = f"{job.key} ran on the CPU, and last time on {hardware}. Check the driver and the torch build."
            found.append(Trouble(f"{run.id}:device:{job.key}", "setup", why, run.id, job.key))
    return found


def _newly_skipped(store: SharedStore, run: Run, jobs: list[Coverage]) -> list[Trouble]:
    """A suite that is skipped as a whole has no plan, so none of its cases can be seen to vanish."""
    skipped = {one.job: one.setup.reason for one in jobs if one.setup and one.setup.status == "skipped"}
    before = previously_measured(store, run) if skipped else set()
    found = []
    for job, reason in skipped.items():
        if (job.suite, job.worker) in before:
            why = f"{job.key} ran last time, and is now skipped: {reason}"
            found.append(Trouble(f"{run.id}:skipped:{job.key}", "setup", why, run.id, job.key))
    return found


def _kind(job: Coverage) -> TroubleKind:
    if not job.unfinished:
        return "broken"
    if job.setup and (job.setup.reason or "").startswith(NO_WORKER):
        return "no_worker"
    return "setup" if job.setup and job.planned is None else "incomplete"
