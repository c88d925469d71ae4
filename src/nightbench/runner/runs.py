"""The records that frame a run: what it is to measure, and in which environments."""

import json
import socket
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.paths import digest
from nightbench.records import SETUP, Case, Note, Origin, Profile, Result, Run, now
from nightbench.runner.environments import Environments, inspect_interpreter
from nightbench.runner.lockfile import Lock
from nightbench.runner.machine import PLATFORM
from nightbench.runner.processes import Failure
from nightbench.runner.repository import GitError, Repository
from nightbench.store import RunRecords, Store
from nightbench.store.shared import SharedStore

# A repeat of an old run is kept off every real branch's history.
REPRODUCTION = "(reproduction)"
# How many environments stay installed. A change is raised within three nights, so the last good one is among four.
_KEPT = {"nightly": 4, "release": 4}


@dataclass(frozen=True)
class Job:
    """A suite on one kind of worker. Without a fleet the kind is empty."""

    suite: str
    worker: str = ""

    @property
    def key(self) -> str:
        return f"{self.suite}@{self.worker}" if self.worker else self.suite


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a run was asked for. It is stored first, so that any process can carry the run on."""

    jobs: list[Job] = field(default_factory=list)
    pattern: str | None = None
    python: str | None = None
    from_run: str | None = None

    @classmethod
    def of(cls, records: RunRecords) -> Self:
        body = records.note("run") or {}
        known = {name: body.get(name) for name in ("pattern", "python", "from_run")}
        return cls(jobs=[Job(**job) for job in body.get("jobs", ())], **known)


def begin_run(
    config: Config,
    store: Store,
    origin: Origin,
    request: Request,
    *,
    profile: Profile = "nightly",
    label: str | None = None,
    ref: str | None = None,
    on_branch: str | None = None,
) -> Run:
    """Resolve the project's revision and record the run. `on_branch` is for a ref that is a commit of that branch."""
    commit = branch = unreachable = None
    if ref and (not config.project or request.python or request.from_run):
        raise InputError("--ref needs a [project] in nightbench.toml, and goes with neither --python nor --from-run.")
    locks = []
    if request.python and (here := {config.suites[job.suite].environment for job in request.jobs if not job.worker}):
        found = inspect_interpreter("", request.python)
        request = replace(request, python=found.interpreter)
        locks = [replace(found, name=name) for name in sorted(here)]
    elif request.python and "/" in request.python and not request.python.startswith("~"):
        request = replace(request, python=str(Path(request.python).absolute()))  # only the workers need to have it
    if request.from_run:
        commit, branch = store.read_run(request.from_run).run.commit, REPRODUCTION
    elif (project := config.project) and (not request.python or Path(project.repo).is_absolute()):
        # An existing interpreter holds the project as it is checked out, if at all.
        branch = "HEAD" if request.python else ref or project.ref
        try:
            revision = Repository(project.repo).resolve(branch)
            commit, branch = revision.commit, revision.ref
        except GitError as error:
            unreachable = Failure("failed", str(error))
    run = Run.begin(origin, profile=profile, label=label, commit=commit, branch=on_branch or branch)
    store.add(run, Note("run", "", asdict(request) | {"nightbench": version("nightbench")}), *map(_lock_note, locks))
    if unreachable:
        record_setup_failure(store, store.read_run(run.id), request.jobs, unreachable)
        store.seal(run.id)
        raise GitError(unreachable.reason)
    return run


def stored_lock(records: RunRecords, environment: str) -> Lock | None:
    """The run's lock for this platform."""
    key = f"{environment}@{PLATFORM}"
    return next((Lock.from_note(note.body) for note in records.notes if (note.kind, note.key) == ("lock", key)), None)


def _lock_note(lock: Lock) -> Note:
    return Note("lock", f"{lock.name}@{lock.platform}", lock.to_note())


def lock_for(config: Config, store: Store, records: RunRecords, environment: str) -> Lock:
    """The run's lock, which is resolved and stored by whoever needs it first."""
    lock = stored_lock(records, environment) or _new_lock(config, store, records, environment)
    if newest := _KEPT.get(records.run.origin):
        Environments(config).keep(lock, records.run.origin, newest)
    return lock


def _new_lock(config: Config, store: Store, records: RunRecords, environment: str) -> Lock:
    lock: Lock | None
    run, request = records.run, Request.of(records)
    if request.python:
        lock = inspect_interpreter(environment, request.python)
    elif request.from_run:
        if not (lock := stored_lock(store.read_run(request.from_run), environment)):
            raise Failure("failed", f"The run {request.from_run} has no lock of '{environment}' for {PLATFORM}.")
        if lock.interpreter and inspect_interpreter(environment, lock.interpreter) != lock:
            raise Failure("failed", f"The packages in {lock.interpreter} have changed since {request.from_run}.")
    elif config.project and not run.commit:
        raise Failure("failed", "The run has no commit of the project. Start a new run.")
    else:
        lock = Environments(config).resolve(environment, run.commit, fresh=run.origin != "run")
    if isinstance(store, SharedStore):
        # Several workers may have resolved it at once, and all must install the same.
        first = store.claim(f"{run.id}/lock-{digest(environment, PLATFORM)}", json.dumps(lock.to_note()).encode())
        lock = Lock.from_note(json.loads(first))
    if not stored_lock(store.read_run(run.id), environment):
        store.add(run, _lock_note(lock))
    return lock


def setup_result(records: RunRecords, job: Job, failure: Failure | None) -> Result:
    """The row that stands for a suite whose cases could not be listed, or that withdraws such a row."""
    case = Case(job.suite, SETUP)
    return Result(
        case=case,
        hardware=job.worker or "local",
        worker=job.worker,
        status=failure.status if failure else "ok",
        reason=failure.reason if failure else None,
        log=failure.log if failure else None,
        host=socket.gethostname(),
        attempt=1 + sum((result.case, result.worker) == (case, job.worker) for result in records.results),
        measured_at=now(),
    )


def record_setup_failure(store: Store, records: RunRecords, jobs: Iterable[Job], failure: Failure) -> list[Result]:
    results = [setup_result(records, job, failure) for job in jobs]
    store.add(records.run, *results)
    return results


def current_lock(config: Config, environment: str, python: str | None = None) -> Lock:
    """The lock that a run would get now."""
    if python:
        return inspect_interpreter(environment, python)
    commit = Repository(config.project.repo).resolve(config.project.ref).commit if config.project else None
    return Environments(config).resolve(environment, commit)


def run_to_resume(store: Store, wanted: str, origin: Origin) -> str:
    if wanted != "last":
        return wanted
    with store.connect() as connection:
        found = connection.execute(f"SELECT arg_max(run_id, timestamp) FROM runs WHERE origin = '{origin}'").fetchall()
    if not found[0][0]:
        raise InputError(f"The store {store} has no earlier `{origin}` to resume.")
    return str(found[0][0])
