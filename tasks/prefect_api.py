"""Calls of Prefect's API that have to mind its limits and delays."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter, WorkerFilter
from prefect.client.schemas.objects import FlowRun
from prefect.events.worker import EventsWorker
from prefect.logging import get_logger
from prefect.logging.handlers import APILogWorker

from nightbench.errors import InputError, NightbenchError
from nightbench.redaction import redact

# At four bytes each, well below the 1 MiB that proxies commonly allow a request.
LONGEST_ARTIFACT = 200_000
_HISTORY_SECONDS = 15


def every[T](read: Callable[..., list[T]]) -> list[T]:
    """All the pages. One answer holds 200 objects at most, or fewer where the server is set up so."""
    found: list[T] = []
    while page := read(offset=len(found)):
        found += page
    return found


def flow_runs(client: SyncPrefectClient, wanted: dict[str, Any], **filters: Any) -> list[FlowRun]:
    return every(partial(client.read_flow_runs, flow_run_filter=FlowRunFilter.model_validate(wanted), **filters))


def online_workers(client: SyncPrefectClient, pool: str) -> list[str]:
    """Up to 200. Prefect remembers every worker that has ever been, so the server does the choosing."""
    online = WorkerFilter.model_validate({"status": {"any_": ["ONLINE"]}})
    return sorted(worker.name for worker in client.read_workers_for_work_pool(pool, online))


def require_answer(url: str, fix: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pools(limit=1)  # the health check would pass without a password
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
                raise InputError(
                    redact(f"The Prefect server at {url} refuses us. Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY.")
                ) from None
            said = str(error).partition("\n")[0]
            raise NightbenchError(redact(f"The Prefect server at {url} does not answer ({said}). {fix}")) from None


def await_history(since: datetime) -> None:
    """Task runs reach the database as events, some time after they end. Stopping sooner would lose them."""
    APILogWorker.drain_all(timeout=_HISTORY_SECONDS)
    EventsWorker.drain_all(timeout=_HISTORY_SECONDS)
    deadline = time.monotonic() + _HISTORY_SECONDS
    recent = TaskRunFilter.model_validate({"start_time": {"after_": since}})
    with get_client(sync_client=True) as client, suppress(httpx.HTTPError):
        seen = None
        while time.monotonic() < deadline:
            states = {run.id: run.state for run in every(partial(client.read_task_runs, task_run_filter=recent))}
            if states == seen and all(state and state.is_final() for state in states.values()):
                return
            seen = states
            time.sleep(0.25)


def leave_artifact(key: str, markdown: str, description: str | None = None, flow_run: UUID | None = None) -> None:
    """Show the text in Prefect's UI. It is only a copy of what the store holds, so no flow fails for its sake."""
    markdown = redact(markdown)
    if len(markdown) > LONGEST_ARTIFACT:
        whole_lines = markdown[:LONGEST_ARTIFACT].rpartition("\n")[0]
        markdown = f"{whole_lines}\n\nThe rest is in the dashboard: `nightbench report`."
    artifact = ArtifactCreate(
        key=key, type="markdown", data=markdown, description=description, flow_run_id=flow_run or runtime.flow_run.id
    )
    try:
        with get_client(sync_client=True) as client:
            client.create_artifact(artifact)
    except httpx.HTTPError as error:
        get_logger().warning("The artifact %s was not saved: %s", key, type(error).__name__)
