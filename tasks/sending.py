"""Sends one piece of work to a pool as flow runs, and waits for them without waiting forever."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import TaskRunContext
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled, Cancelling, Crashed

from nightbench.config.fleet import FleetConfig, pool_name
from nightbench.errors import NightbenchError
from nightbench.runner.closing import NO_WORKER
from nightbench.runner.progress import Progress
from nightbench.runner.runs import Job
from nightbench.runner.troubles import Trouble
from nightbench.store import Store
from nightbench.tasks.prefect_api import flow_runs, online_workers

WORKER_LABEL = "prefect.worker.name"
REFUSED = "Refused"  # the state of work that would fail again
RESTARTED = "Its worker was restarted."
SILENT = "Its heartbeats stopped."
_FIRST_POLL = 0.2
_UNFINISHED = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}


class Interrupted(NightbenchError):
    """The infrastructure failed. Another attempt may succeed."""


class GivenUp(NightbenchError):
    """Another attempt would only fail or wait again."""


def run_tag(run_id: str) -> str:
    return f"run:{run_id}"


def fleet_tag(fleet: str) -> str:
    """On every flow run of the fleet, so that its automations leave other flows on the server alone."""
    return f"fleet:{fleet}"


def cancel(client: SyncPrefectClient, flow_run: FlowRun, why: str) -> None:
    """Work that has a process is left for its worker to stop."""
    waiting = flow_run.state and flow_run.state.is_scheduled()
    client.set_flow_run_state(flow_run.id, Cancelled(message=why) if waiting else Cancelling(message=why))


def cancel_work(run_id: str, why: str) -> None:
    with get_client(sync_client=True) as client:
        for flow_run in flow_runs(client, {"state": _UNFINISHED, "tags": {"all_": [run_tag(run_id)]}}):
            cancel(client, flow_run, why)


class Sending:
    """One attempt. With `everyone`, each worker of the kind gets a copy, until one of them reports the work done."""

    def __init__(
        self,
        fleet: FleetConfig,
        store: Store,
        job: Job,
        parameters: dict[str, Any],
        progress: Progress,
        stop: threading.Event,
    ) -> None:
        self._fleet, self._store, self._job, self._parameters = fleet, store, job, parameters
        self._progress, self._stop = progress, stop
        self._pool = pool_name(fleet.name, job.worker)
        self._attempt = secrets.token_hex(4)
        self._sent: dict[str, UUID] = {}  # by queue: a worker's own, or the pool's default
        self._ended: dict[UUID, NightbenchError | None] = {}
        self._since: dict[object, float] = {}
        self._is_running = False

    def wait(self, *, everyone: bool = False, host: str | None = None) -> list[NightbenchError | None]:
        """How each flow run ended: None, or the error."""
        # The next look repeats a failed request. The client's own pauses double, and would outlast the deadlines.
        at_once = temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0})
        with at_once, get_client(sync_client=True) as client, self._leaving_nothing(client):
            while not self._stop.is_set():
                if self._lasted("the work", True, self._fleet.deadline):
                    raise GivenUp(f"It did not end within {self._fleet.deadline:g} s (fleet.deadline).")
                try:
                    if self._look(client, everyone, host):
                        return list(self._ended.values())
                    self._lasted("the outage", False, 0)
                except httpx.HTTPError as error:
                    # Workers get their time to report back once the server has returned.
                    self._since = {key: self._since[key] for key in ("the work", "the outage") if key in self._since}
                    if self._lasted("the outage", True, self._fleet.outage):
                        raise Interrupted(f"The Prefect server did not answer: {error}") from None
                # Short work is noticed soon, and long work is not asked after for nothing.
                self._stop.wait(min(self._fleet.poll, _FIRST_POLL + (time.monotonic() - self._since["the work"]) / 20))
        raise GivenUp("The flow was stopped.")

    def _look(self, client: SyncPrefectClient, everyone: bool, host: str | None) -> bool:
        online, paused = self._workers(client)
        available = [] if paused else online
        for flow_run in self._under_way(client):
            self._follow(client, flow_run, online)
        done = None in self._ended.values()
        waiting = [queue for queue, sent in self._sent.items() if sent not in self._ended]
        if self._sent and not waiting:
            return True
        is_stranded = not available and not self._is_running
        if is_stranded and "no worker" not in self._since:
            self._progress.say(f"{self._job.key}: waiting up to {self._fleet.worker_wait:g} s for a worker")
        if self._lasted("no worker", is_stranded, self._fleet.worker_wait):
            tags = " ".join(f"--tag {tag}" for tag in self._job.worker.split("+"))
            fix = f"The pool {self._pool} is paused." if paused else f"Start one: nightbench worker {tags}"
            raise GivenUp(f"{NO_WORKER} of the kind '{self._job.worker}' came in {self._fleet.worker_wait:g} s. {fix}")
        if everyone and not done:
            queues = available
        else:
            preferred = [name for name in available if name.partition("@")[0] == host]
            queues = (preferred or ["default"])[:1] if available and not self._sent else []
        for queue in queues:
            if queue not in self._sent:
                self._send(client, queue)
        return False

    def _workers(self, client: SyncPrefectClient) -> tuple[list[str], bool]:
        try:
            paused = client.read_work_pool(self._pool).is_paused
        except ObjectNotFound:
            raise GivenUp(f"{NO_WORKER} pool is named {self._pool}. Run `nightbench deploy` again.") from None
        return online_workers(client, self._pool), paused

    def _under_way(self, client: SyncPrefectClient) -> list[FlowRun]:
        wanted = [sent for sent in self._sent.values() if sent not in self._ended]
        filters = FlowRunFilter.model_validate({"id": {"any_": wanted}})
        found = client.read_flow_runs(flow_run_filter=filters) if wanted else []
        for deleted in set(wanted) - {flow_run.id for flow_run in found}:
            self._ended[deleted] = GivenUp("Its flow run was deleted.")
        self._is_running = any(one.state and not one.state.is_scheduled() for one in found)
        return sorted(found, key=lambda one: not (one.state and one.state.is_final()))

    def _follow(self, client: SyncPrefectClient, flow_run: FlowRun, online: list[str]) -> None:
        state = flow_run.state
        assert state
        worker = str(flow_run.labels.get(WORKER_LABEL) or flow_run.work_queue_name)
        if state.is_completed():
            self._ended[flow_run.id] = None
        elif state.is_cancelled():
            self._ended[flow_run.id] = GivenUp(f"It was cancelled on the worker {worker}.")
        elif state.message in (RESTARTED, SILENT):
            self._lose(flow_run, worker, "was restarted" if state.message == RESTARTED else "fell silent")
        elif state.is_final():
            kind = GivenUp if state.name == REFUSED else Interrupted
            self._ended[flow_run.id] = kind(f"{state.message} (on the worker {worker})")
        elif state.is_scheduled() and None in self._ended.values():
            cancel(client, flow_run, "Other workers have taken all the cases.")
            self._ended[flow_run.id] = None
        elif state.is_scheduled() and worker == "default":
            pass
        elif self._lasted(flow_run.id, worker not in online, self._fleet.lost_after):
            client.set_flow_run_state(flow_run.id, Crashed(message="Its worker went offline."), force=True)
            self._lose(flow_run, worker, "went offline")

    def _lose(self, flow_run: FlowRun, worker: str, how: str) -> None:
        """The trouble belongs to no run's records, since an ending that lacks nothing would resolve it."""
        run_id, what = self._parameters["run_id"], f"The worker {worker} {how}"
        message = f"{what} during {self._job.key}.{' Its work was sent again.' if self._has_retry() else ''}"
        self._store.add(None, Trouble(f"{run_id}:worker_lost:{worker}", "worker_lost", message, run_id).note())
        self._ended[flow_run.id] = Interrupted(f"{what}.")

    def _has_retry(self) -> bool:
        sender = TaskRunContext.get()
        return bool(sender and sender.task_run.run_count <= self._fleet.retries)

    def _send(self, client: SyncPrefectClient, queue: str) -> None:
        """As `run_deployment`, but it can be repeated without leaving a second task run behind."""
        try:
            deployment = client.read_deployment_by_name(f"work/{self._pool}")
        except ObjectNotFound:
            raise GivenUp(f"{NO_WORKER} pool {self._pool} is deployed. Run `nightbench deploy` again.") from None
        sender, key = TaskRunContext.get(), f"{self._attempt}-{queue}"
        assert sender
        name = sender.task_run.name if queue == "default" else f"{sender.task_run.name} by {queue}"
        parent = client.create_task_run(sender.task, sender.task_run.flow_run_id, key, name=name)
        self._sent[queue] = client.create_flow_run_from_deployment(
            deployment.id,
            parameters=self._parameters,
            name=name,
            work_queue_name=queue,
            tags=[run_tag(self._parameters["run_id"])],
            idempotency_key=key,
            parent_task_run_id=parent.id,
        ).id
        self._progress.say(f"{self._job.key}: sent to {self._pool if queue == 'default' else queue}")

    def _lasted(self, what: object, holds: bool, seconds: float) -> bool:
        """Whether the condition has held at every look for that long."""
        if not holds:
            self._since.pop(what, None)
            return False
        return time.monotonic() - self._since.setdefault(what, time.monotonic()) > seconds

    @contextmanager
    def _leaving_nothing(self, client: SyncPrefectClient) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(httpx.HTTPError):  # the watchdog cancels what a dead server could not
                for flow_run in self._under_way(client):
                    if flow_run.state and not flow_run.state.is_final():
                        cancel(client, flow_run, "The flow that sent it has stopped waiting.")
