"""The end of a flow's run, however it came: what is missing gets its reason, and the troubles are recorded."""

from nightbench.records import Note
from nightbench.runner.coverage import Coverage, coverage, troubles
from nightbench.runner.processes import Failure
from nightbench.runner.runs import record_setup_failure
from nightbench.runner.troubles import Trouble, TroubleKind
from nightbench.store import RunRecords
from nightbench.store.recent import previous_accelerators
from nightbench.store.shared import SharedStore

NO_WORKER = "No worker"  # how the reason starts


def close_run(store: SharedStore, run_id: str, stopped: tuple[TroubleKind, str] | None = None) -> None:
    """Seal the run with a note of kind `end`. `stopped` says how and why its flow broke off, if it did."""
    store.release(store.claims(run_id))  # workers that are still at it store nothing more
    records = store.read_run(run_id)
    # A release or a bisection gives its own verdict on what it lacks.
    found = (
        [*_troubles_of(records), *_lost_accelerators(store, records)]
        if records.run.origin in ("nightly", "commit")
        else []
    )
    if stopped:
        kind, why = stopped
        jobs = [] if records.run.origin == "bisect" else coverage(records)  # a bisection plans no cases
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
    store.add(records.run, *notes, Note("end", "", {"stopped": stopped and stopped[0]}))
    store.seal(run_id)


def _troubles_of(records: RunRecords) -> list[Trouble]:
    run, jobs = records.run, coverage(records)
    found = [
        Trouble(f"{run.id}:{_kind(one)}:{one.job.key}", _kind(one), f"{one.job.key}: {why}", run.id, one.job.key)
        for one in jobs
        if (why := one.trouble)
    ]
    if not any(one.having("ok") for one in jobs):
        why = "" if found else f" {troubles(records)[0]}".removesuffix(" Nothing was measured.")
        found.append(Trouble(f"{run.id}:empty", "empty", f"The {run.origin} run measured nothing.{why}", run.id))
    return found


def _lost_accelerators(store: SharedStore, records: RunRecords) -> list[Trouble]:
    """A suite that requires no device drops to the CPU when a driver or a wheel breaks, and its series end."""
    run, before = records.run, previous_accelerators(store, records.run)
    found = []
    for one in coverage(records):
        hardware = before.get((one.job.suite, one.job.worker))
        if hardware and {result.device for result in one.results} == {"cpu"}:
            why = f"{one.job.key} ran on the CPU, and last time on {hardware}. Check the driver and the torch build."
            found.append(Trouble(f"{run.id}:device:{one.job.key}", "setup", why, run.id, one.job.key))
    return found


def _kind(job: Coverage) -> TroubleKind:
    if not job.unfinished:
        return "broken"
    if job.setup and (job.setup.reason or "").startswith(NO_WORKER):
        return "no_worker"
    return "setup" if job.setup and job.planned is None else "incomplete"
