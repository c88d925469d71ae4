"""A machine of the fleet: Prefect's process worker for each pool that its tags fit, one measurement at a time."""

import abc
import os
import signal
import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import anyio
import anyio.abc
import anyio.to_thread
import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import WorkPoolFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker, ProcessWorkerResult

from nightbench.config.fleet import CONTROL, pool_name
from nightbench.flows import launch
from nightbench.paths import cache_folder, digest
from nightbench.records import now
from nightbench.runner.locks import Busy, locked
from nightbench.tasks.prefect_api import every, flow_runs
from nightbench.tasks.sending import RESTARTED, WORKER_LABEL, fleet_tag

_FLOWS_AT_ONCE = 32  # on a control worker, where they mostly wait
_NEW_POOLS_SECONDS = 10
_RETRY_SECONDS = 2
_GIVEN_UP = (StateType.CRASHED, StateType.CANCELLED, StateType.SCHEDULED)  # one that failed may be in its hooks


class _Launch(ProcessJobConfiguration):
    def prepare_for_flow_run(self, *arguments: Any, **options: Any) -> None:
        # -P: a folder named nightbench or prefect in the working directory must not be imported.
        self.command = command_to_string([sys.executable, "-P", "-m", launch.__name__])
        self.env = {name: value for name, value in self.env.items() if name not in os.environ}  # the machine's own win
        super().prepare_for_flow_run(*arguments, **options)


class _Pools:
    """The workers of a machine's pools. Those that measure take turns, and have one flow run between them."""

    def __init__(self) -> None:
        self.workers: dict[str, _PoolWorker] = {}
        self.turn = anyio.Lock()
        self._woken = anyio.Event()

    def is_measuring(self) -> bool:
        return any(one.measures and one.is_setup and one.limiter.borrowed_tokens for one in self.workers.values())

    def wake(self) -> None:
        self._woken.set()

    async def ask_when_woken(self) -> None:
        """Prefect's own workers ask every ten seconds, which each piece of work would have to wait for."""
        while True:
            await self._woken.wait()
            self._woken = anyio.Event()
            for worker in list(self.workers.values()):
                with suppress(httpx.HTTPError):
                    if worker.is_setup:
                        await worker.get_and_submit_flow_runs()

    async def wake_for_new_work(self, fleet: str) -> None:
        wanted = {
            "event": {"name": ["prefect.flow-run.Scheduled", "prefect.flow-run.AwaitingRetry"]},
            "related": {"id": [f"prefect.tag.{fleet_tag(fleet)}"]},
        }
        while True:
            with suppress(Exception):  # Prefect raises no narrower kind, and the workers still ask by themselves
                async with get_events_subscriber(EventFilter.model_validate(wanted), reconnection_attempts=0) as events:
                    self.wake()
                    async for _ in events:
                        self.wake()
            await anyio.sleep(_RETRY_SECONDS)


class _PoolWorker(ProcessWorker, abc.ABC):  # ABC keeps it from replacing Prefect's own in the registry of types
    job_configuration = _Launch

    def __init__(self, pool: str, name: str, pools: _Pools, variables: dict[str, str]) -> None:
        self.measures = launch.MEASURES in variables
        limit = 1 if self.measures else _FLOWS_AT_ONCE
        super().__init__(pool, work_queues=["default", name], name=name, create_pool_if_not_found=False, limit=limit)
        self._pool, self._pools, self._variables = pool, pools, variables

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        async with self._pools.turn:
            may_ask = not self._pools.is_measuring() if self.measures else await self._skip_piled_runs()
            return await super().get_and_submit_flow_runs() if may_ask else []

    async def run(
        self,
        flow_run: FlowRun,
        configuration: ProcessJobConfiguration,
        task_status: anyio.abc.TaskStatus[int] | None = None,
    ) -> ProcessWorkerResult:
        configuration.env |= self._variables
        async with anyio.create_task_group() as watching:

            def started(pid: int) -> None:
                watching.start_soon(self._kill_once_given_up, flow_run.id, pid)
                (task_status or anyio.TASK_STATUS_IGNORED).started(pid)

            try:
                status: Any = SimpleNamespace(started=started)
                result = await super().run(flow_run, configuration, status)
            finally:
                watching.cancel_scope.cancel()
        self._pools.wake()
        return result

    async def _kill_once_given_up(self, flow_run_id: UUID, pid: int) -> None:
        """A process that hangs after its flow run has ended would keep the machine from all other work."""
        ended_before = False
        while True:
            await anyio.sleep(self.heartbeat_interval_seconds + 10)
            with suppress(httpx.HTTPError, ObjectNotFound, ProcessLookupError):
                ended = (await self.client.read_flow_run(flow_run_id)).state_type in _GIVEN_UP
                if ended and ended_before:
                    os.kill(pid, signal.SIGKILL)
                ended_before = ended

    async def _skip_piled_runs(self) -> bool:
        """Leave only the newest of the runs that a schedule has piled up, and say if anything is due."""
        soon = now() + timedelta(seconds=get_current_settings().worker.prefetch_seconds)
        with suppress(ObjectNotFound):
            while due := await self.client.get_scheduled_flow_runs_for_work_pool(self._pool, scheduled_before=soon):
                piled = [one.flow_run for one in due if one.flow_run.auto_scheduled and not one.flow_run.run_count]
                newest = {run.deployment_id: run for run in sorted(piled, key=lambda run: run.expected_start_time or 0)}
                if not (stale := [run for run in piled if run is not newest[run.deployment_id]]):
                    return True
                for run in stale:  # and look again, since the answer was one page
                    skipped: State[Any] = Cancelled(name="Skipped", message="A newer run is due.")
                    await self.client.set_flow_run_state(run.id, skipped)
        return False


async def serve(fleet: str, tags: Collection[str], *, stands_in: bool = False, name: str | None = None) -> None:
    """Work until told to stop."""
    variables = {launch.FLEET: fleet, launch.WORKER_PID: str(os.getpid())}
    measuring = variables | {launch.MEASURES: "1"} | ({launch.STANDS_IN: "1"} if stands_in else {})
    wanted_name = name or digest(cache_folder(), fleet, sorted(tags))[:4]
    in_thread = partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
    with _own_name(wanted_name) as own, get_client(sync_client=True) as client:
        async with anyio.create_task_group() as group:
            pools = _Pools()
            group.start_soon(_stop_on_signal, group.cancel_scope)
            group.start_soon(pools.ask_when_woken)
            group.start_soon(pools.wake_for_new_work, fleet)
            for look in count():
                with suppress(httpx.HTTPError, ObjectNotFound):
                    for pool in await in_thread(_pool_names, client, fleet, tags) - pools.workers.keys():
                        await in_thread(_join, client, fleet, pool, own)
                        controls = pool == pool_name(fleet, CONTROL)
                        pools.workers[pool] = _PoolWorker(pool, own, pools, variables if controls else measuring)
                        group.start_soon(partial(pools.workers[pool].start, printer=lambda *_: None))
                        print(f"{own} works for the pool {pool}", file=sys.stderr)
                if not look and not pools.workers:
                    print(f"{own} waits for `nightbench deploy` to create a pool for its tags", file=sys.stderr)
                await anyio.sleep(_NEW_POOLS_SECONDS if pools.workers else _RETRY_SECONDS)


async def _stop_on_signal(scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
        scope.cancel()


@contextmanager
def _own_name(wanted: str) -> Iterator[str]:
    """HOST@NAME, which is the same after a restart, and which no other worker that is alive here has."""
    with ExitStack() as stack:
        for number in count(1):
            name = f"{socket.gethostname()}@{wanted}{f'.{number}' if number > 1 else ''}"
            with suppress(Busy):
                stack.enter_context(locked(cache_folder("workers") / digest(name), patience=0))
                break
        yield name


def _pool_names(client: SyncPrefectClient, fleet: str, tags: Collection[str]) -> set[str]:
    start = pool_name(fleet, "")
    names = (pool.name for pool in every(client.read_work_pools) if pool.name.startswith(start))
    return {name for name in names if set(name.removeprefix(start).split("+")) <= set(tags)}


def _join(client: SyncPrefectClient, fleet: str, pool: str, name: str) -> None:
    """Create the worker's own queue, and end the flow runs that died with its last life."""
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(name, work_pool_name=pool)
    begun = flow_runs(
        client,
        {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}},
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
    )
    dead = [flow_run for flow_run in begun if flow_run.labels.get(WORKER_LABEL) == name]
    for flow_run in dead:
        ending = Cancelled if flow_run.state_type == StateType.CANCELLING else Crashed
        client.set_flow_run_state(flow_run.id, ending(message=RESTARTED), force=True)
    if dead and pool == pool_name(fleet, CONTROL):  # a server that has only just started may not act on the events
        client.create_flow_run_from_deployment(client.read_deployment_by_name(f"watchdog/{fleet}").id)
