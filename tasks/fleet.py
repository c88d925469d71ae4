"""Runs a piece of work where its job belongs: on a worker of the job's kind, or else in this process."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

from prefect import get_client, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import MissingContextError, ObjectNotFound
from prefect.futures import PrefectFuture

from nightbench.config.fleet import kind_of
from nightbench.config.loading import Config, load_config
from nightbench.errors import NightbenchError, StoreError
from nightbench.records import Note, Origin
from nightbench.redaction import redact
from nightbench.report.progress import PrintedProgress
from nightbench.runner.carrying import carry
from nightbench.runner.locks import Busy
from nightbench.runner.runs import Job, Request, begin_run
from nightbench.store.shared import SharedStore
from nightbench.tasks.sending import Interrupted, Sending

PASSING = (Interrupted, StoreError, Busy, OSError)


@dataclass(frozen=True)
class Piece:
    """A call of `function(config, store, run_id, job, **arguments)`, which leaves its results in the store.

    The function is at the top of a nightbench module and the arguments are JSON. It is called again after a failure of
    the infrastructure. It goes to `host` if that is online; by default, to the one that measured most of the job.
    """

    job: Job
    function: Callable[..., None]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    host: str | None = None


class FlowProgress(PrintedProgress):
    """Also in the flow run's log in Prefect's UI."""

    def __init__(self) -> None:
        super().__init__()
        try:
            self._log: Callable[[str], object] = get_run_logger().info
        except MissingContextError:
            self._log = str

    def say(self, message: str) -> None:
        self._log(redact(message))
        if not runtime.deployment.id:  # a worker prints the log itself
            super().say(message)


def open_store(config: Config) -> SharedStore:
    return SharedStore(config.store, config.fleet.outage)


def has_fleet(config: Config) -> bool:
    """Whether `nightbench deploy` has been run against the server in use."""
    with get_client(sync_client=True) as client:
        try:
            client.read_deployment_by_name(f"watchdog/{config.fleet.name}")
        except ObjectNotFound:
            return False
    return True


def jobs_for(config: Config, suites: list[str] | None) -> list[Job]:
    """Each suite on each kind of worker that it names, or once and here without a fleet."""
    chosen = config.choose(suites)
    in_fleet = any(suite.worker for suite in chosen.values()) and has_fleet(config)
    return [
        Job(name, kind)
        for name, suite in chosen.items()
        for kind in dict.fromkeys(map(kind_of, suite.worker) if in_fleet and suite.worker else [""])
    ]


def begin(config: Config, origin: Origin, request: Request, commits: Sequence[str] = (), **details: Any) -> str:
    """As `begin_run`, for a flow. Workers get the run's commit with its history, and any further `commits`."""
    # Someone at a terminal would rather hear at once that the store is out of reach.
    store = open_store(config) if runtime.deployment.id else SharedStore(config.store, 0)
    run = begin_run(config, store, origin, request, **details)
    adopt(store, run.id)
    if any(job.worker for job in request.jobs):
        carry(config, store, run.id, commits)
    return run.id


def adopt(store: SharedStore, run_id: str) -> None:
    """Note which flow run is in charge, so that the watchdog can close the run if that dies."""
    store.add(store.read_run(run_id).run, Note("flow", str(runtime.flow_run.id), {"flow": runtime.flow_run.flow_name}))


def on_worker(run_id: str, job: Job, function: Callable[..., None], **arguments: Any) -> None:
    """Do one piece of work, or raise NightbenchError with the reason why it could not be done."""
    if error := on_workers(run_id, [Piece(job, function, arguments)])[0]:
        raise error


def on_workers(run_id: str, pieces: Sequence[Piece], config: Config | None = None) -> list[NightbenchError | None]:
    """Do the pieces at the same time, but for those that run here. For each, None or why it could not be done."""
    config = config or load_config()
    store = open_store(config)

    def attempt(piece: Piece, stop: threading.Event) -> None:
        if not piece.job.worker:
            piece.function(config, store, run_id, piece.job, **piece.arguments)
            return
        hosts = Counter(
            result.host
            for result in store.read_run(run_id).tracked()
            if Job(result.case.suite, result.worker) == piece.job and result.status == "ok"
        )
        host = piece.host or max(hosts, key=hosts.__getitem__, default=None)
        if error := sending(config, run_id, piece, stop).wait(host=host)[0]:
            raise error

    return at_once(config, run_id, pieces, attempt)


def sending(config: Config, run_id: str, piece: Piece, stop: threading.Event) -> Sending:
    store = open_store(config)
    parameters = {
        "store": str(store),
        "run_id": run_id,
        "carried": carry(config, store, run_id),
        "job": asdict(piece.job),
        "function": f"{piece.function.__module__}:{piece.function.__name__}",
        "arguments": dict(piece.arguments),
        "outage": config.fleet.outage,
        "nightbench": version("nightbench"),
    }
    return Sending(config.fleet, store, piece.job, parameters, FlowProgress(), stop)


def at_once(
    config: Config, run_id: str, pieces: Sequence[Piece], attempt: Callable[[Piece, threading.Event], None]
) -> list[NightbenchError | None]:
    """Make each piece a task, which Prefect retries where the infrastructure failed."""
    stop = threading.Event()

    def is_passing(_task: object, _task_run: object, state: State[Any]) -> bool:
        return isinstance(state.data, PASSING) and not stop.is_set()

    def task_for(piece: Piece) -> Any:
        @task(
            name=piece.function.__name__,
            task_run_name=f"{piece.function.__name__} {piece.job.key}",
            retries=config.fleet.retries,
            retry_delay_seconds=config.fleet.retry_delay,
            retry_condition_fn=is_passing,
            cache_policy=NO_CACHE,
        )
        def attempt_piece() -> None:
            attempt(piece, stop)

        return attempt_piece

    if any(piece.job.worker for piece in pieces):
        carry(config, open_store(config), run_id)  # once, and not by each thread
    try:
        sent: dict[int, PrefectFuture[None]] = {
            place: task_for(piece).submit() for place, piece in enumerate(pieces) if piece.job.worker
        }
        states = {at: task_for(piece)(return_state=True) for at, piece in enumerate(pieces) if at not in sent}
        for place, future in sent.items():
            future.wait()
            states[place] = future.state
    finally:
        stop.set()  # a cancellation reaches only this thread
    return [_error_of(states[place]) for place in range(len(pieces))]


def _error_of(state: State[Any]) -> NightbenchError | None:
    if state.is_completed():
        return None
    error = state.result(raise_on_failure=False)
    return error if isinstance(error, NightbenchError) else NightbenchError(redact(f"{type(error).__name__}: {error}"))
