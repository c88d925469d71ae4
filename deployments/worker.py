"""A machine of the fleet: Prefect's process worker for each pool that its tags fit, one measurement at a time."""

import abc
import os
import signal
import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import anyio
import anyio.abc
import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import WorkerFlowRunResponse
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed
from prefect.utilities.processutils import command_to_string
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker, ProcessWorkerResult

from nightbench.config.fleet import CONTROL, pool_name
from nightbench.flows import launch
from nightbench.paths import cache_folder, digest
from nightbench.runner.locks import Busy, locked
from nightbench.tasks.sending import WORKER_LABEL

_FLOWS_AT_ONCE = 32  # on a control worker, where they mostly wait
_GIVEN_UP = (StateType.CRASHED, StateType.CANCELLED, StateType.SCHEDULED)  # one that failed may be in its hooks


class _Launch(ProcessJobConfiguration):
    def prepare_for_flow_run(self, *arguments: Any, **options: Any) -> None:
        # -P: a folder named nightbench or prefect in the working directory must not be imported.
        self.command = command_to_string([sys.executable, "-P", "-m", launch.__name__])
        self.env = {name: value for name, value in self.env.items() if name not in os.environ}  # the machine's own win
        super().prepare_for_flow_run(*arguments, **options)


class _PoolWorker(ProcessWorker, abc.ABC):  # ABC keeps it from replacing Prefect's own in the registry of types
    job_configuration = _Launch

    def __init__(self, pool: str, name: str, slots: anyio.CapacityLimiter, variables: dict[str, str]) -> None:
        super().__init__(pool, work_queues=["default", name], name=name, create_pool_if_not_found=False)
        self._slots, self._variables = slots, variables

    async def setup(self) -> None:
        await super().setup()
        self._limiter = self._slots  # shared between the machine's pools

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

    async def _get_scheduled_flow_runs(self) -> list[WorkerFlowRunResponse]:
        """Of the runs that a schedule has piled up, only the newest."""
        if not self._slots.available_tokens:
            return []  # asking would take the cores from the measurement
        due = await super()._get_scheduled_flow_runs()
        piled = [one.flow_run for one in due if one.flow_run.auto_scheduled and not one.flow_run.run_count]
        newest = {run.deployment_id: run for run in sorted(piled, key=lambda run: run.expected_start_time or 0)}
        stale = [run for run in piled if run is not newest[run.deployment_id]]
        for run in stale:
            await self.client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="A newer run is due."))
        return [] if stale else due  # the answer was one page, so look again


async def serve(fleet: str, tags: Collection[str], *, stands_in: bool = False, name: str | None = None) -> None:
    """Work until told to stop."""
    variables = {launch.FLEET: fleet, launch.WORKER_PID: str(os.getpid())}
    measuring = variables | {launch.MEASURES: "1"} | ({launch.STANDS_IN: "1"} if stands_in else {})
    with _own_name(name or digest(cache_folder(), fleet, sorted(tags))[:4]) as own:
        async with get_client() as client, anyio.create_task_group() as group:
            group.start_soon(_stop_on_signal, group.cancel_scope)
            slots = {True: anyio.CapacityLimiter(_FLOWS_AT_ONCE), False: anyio.CapacityLimiter(1)}
            serving: set[str] = set()
            for look in count():
                with suppress(httpx.HTTPError, ObjectNotFound):
                    for pool in await _pools(client, fleet, tags) - serving:
                        controls = pool == pool_name(fleet, CONTROL)
                        if await _join(client, pool, own) and controls:
                            # A server that has only just started may not act on the crash's event.
                            watchdog = await client.read_deployment_by_name(f"watchdog/{fleet}")
                            await client.create_flow_run_from_deployment(watchdog.id)
                        worker = _PoolWorker(pool, own, slots[controls], variables if controls else measuring)
                        group.start_soon(_work, worker)
                        serving.add(pool)
                        print(f"{own} works for the pool {pool}", file=sys.stderr)
                if not look and not serving:
                    print(f"{own} waits for `nightbench deploy` to create a pool for its tags", file=sys.stderr)
                await anyio.sleep(get_current_settings().worker.query_seconds * (5 if serving else 1))


async def _work(worker: _PoolWorker) -> None:
    await worker.start(printer=lambda *_: None)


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


async def _pools(client: PrefectClient, fleet: str, tags: Collection[str]) -> set[str]:
    start = pool_name(fleet, "")
    pools = await client.read_work_pools(
        work_pool_filter=WorkPoolFilter.model_validate({"type": {"any_": ["process"]}})
    )
    names = (pool.name for pool in pools if pool.name.startswith(start))
    return {name for name in names if set(name.removeprefix(start).split("+")) <= set(tags)}


async def _join(client: PrefectClient, pool: str, name: str) -> bool:
    """Create the worker's own queue, end the flow runs that died with its last life, and say if there were any."""
    with suppress(ObjectAlreadyExists):
        await client.create_work_queue(name, work_pool_name=pool)
    begun = await client.read_flow_runs(
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
        flow_run_filter=FlowRunFilter.model_validate(
            {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
        ),
    )
    dead = [flow_run for flow_run in begun if flow_run.labels.get(WORKER_LABEL) == name]
    for flow_run in dead:
        ending = Cancelled if flow_run.state_type == StateType.CANCELLING else Crashed
        await client.set_flow_run_state(flow_run.id, ending(message="Its worker was restarted."), force=True)
    return bool(dead)
