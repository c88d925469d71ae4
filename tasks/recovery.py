"""What happens when a flow ends badly, or gives no sign of ending at all."""

import os
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client, task
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry

from nightbench.config.loading import Config, load_config
from nightbench.errors import IncompleteRun, InputError, StoreError
from nightbench.paths import cache_folder
from nightbench.records import now
from nightbench.redaction import redact
from nightbench.report.notifying import send_pending
from nightbench.report.summary import Summary
from nightbench.report.text import markdown_text
from nightbench.runner.closing import close_run
from nightbench.runner.locks import locked
from nightbench.runner.troubles import Trouble, TroubleKind, recent_troubles, record_troubles
from nightbench.runner.watching import open_runs, run_of_flow, watch
from nightbench.store.shared import SharedStore
from nightbench.tasks.fleet import FlowProgress, open_store
from nightbench.tasks.prefect_api import flow_runs, leave_artifact
from nightbench.tasks.sending import cancel_work

HEARTBEAT_URL = "NIGHTBENCH_HEARTBEAT_URL"
DEPLOYED_SETTINGS = "NIGHTBENCH_DEPLOYED_SETTINGS"
_RESUMABLE = ["nightly", "commit", "release", "bisect"]
_LOOK_BACK = timedelta(days=2)


def record_ending(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook for a failure, crash or cancellation: close its run, record the trouble and tell Slack."""
    error = _error_in(state)
    if isinstance(error, IncompleteRun):  # its troubles are recorded
        return
    if flow_run.deployment_id and (not state.is_failed() or _was_interrupted(state)):
        return  # the watchdog sees to it, from a process that will last
    config = _settings()
    store = open_store(config) if flow_run.deployment_id else SharedStore(config.store, 0)
    run_id = run_of_flow(store, str(flow_run.id))
    if run_id or flow_run.deployment_id or not isinstance(error, InputError):  # a typing mistake is not an alert
        _close(store, flow.name, flow_run.id, state, run_id)
        send_pending(config, store)


@task
def settle_flows() -> None:
    """Resume the flow runs that crashed, and close the runs of those that will not go on."""
    config = _settings()
    store = open_store(config)
    with locked(cache_folder() / "watchdog.lock"), get_client(sync_client=True) as client:
        for name in _RESUMABLE:
            for flow_run in _crashed(client, config, name):
                assert flow_run.state
                if not _resume(client, config, name, flow_run):
                    run_id = run_of_flow(store, str(flow_run.id))
                    if run_id not in {run.id for run in open_runs(store)}:  # before its run began, or after it ended
                        record_troubles(store, [_trouble(name, flow_run.id, flow_run.state, run_id)])
        for run in open_runs(store):
            with suppress(ObjectNotFound):  # another server's
                flow_run = client.read_flow_run(UUID(run.flow_run))
                if flow_run.state and flow_run.state.is_final():
                    name = client.read_flow(flow_run.flow_id).name
                    _close(store, name, flow_run.id, flow_run.state, run.id)


@task
def check_last_night() -> None:
    """Record a missed or empty night, tell Slack, and list the recent troubles in Prefect's UI."""
    config = _settings()
    store = open_store(config)
    watch(store, config.fleet, now())
    send_pending(config, store)
    troubles = recent_troubles(store, now() - _LOOK_BACK)
    lines = [f"- {one.at:%Y-%m-%d %H:%M} UTC, {one.kind}: {markdown_text(one.message)}" for one in troubles]
    leave_artifact("watchdog", "\n".join(lines) or "No trouble in the last two days.")


@task
def ping_heartbeat(run_id: str) -> None:
    """Tell a monitor outside the fleet that a night has ended with measurements."""
    if not (url := os.environ.get(HEARTBEAT_URL)):
        return
    if any(result.metrics for result in open_store(_settings()).read_run(run_id).results):
        try:
            with httpx.Client(timeout=20, follow_redirects=True) as client:
                client.get(url).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # the monitor will say so itself
            FlowProgress().say(f"{HEARTBEAT_URL} could not be pinged: {type(error).__name__}")


def _settings() -> Config:
    """A mistake in nightbench.toml stops the nights, and must not also stop the news of that."""
    try:
        return load_config()
    except InputError:
        if deployed := os.environ.get(DEPLOYED_SETTINGS):
            return Config.model_validate_json(deployed)
        raise


def _crashed(client: SyncPrefectClient, config: Config, name: str) -> list[FlowRun]:
    recent = {"state": {"type": {"any_": ["CRASHED", "FAILED"]}}, "expected_start_time": {"after_": now() - _LOOK_BACK}}
    ended = flow_runs(
        client,
        recent,
        flow_filter=FlowFilter.model_validate({"name": {"any_": [name]}}),
        deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [config.fleet.name]}}),
    )
    return [flow_run for flow_run in ended if flow_run.state and _was_interrupted(flow_run.state)]


def _was_interrupted(state: State[Any]) -> bool:
    return state.is_crashed() or (state.is_failed() and f" {StoreError.__name__}: " in (state.message or ""))


def _resume(client: SyncPrefectClient, config: Config, name: str, flow_run: FlowRun) -> bool:
    states = client.read_flow_run_states(flow_run.id)
    assert flow_run.expected_start_time
    too_old = now() - flow_run.expected_start_time > timedelta(seconds=config.fleet.deadline)
    if (
        too_old
        or sum(map(_was_interrupted, states)) > config.fleet.retries
        or any(one.is_cancelling() for one in states)
    ):
        return False
    client.set_flow_run_state(flow_run.id, AwaitingRetry(message="It crashed, and resumes from the stored cases."))
    FlowProgress().say(f"Resuming the {name} flow run {flow_run.name}")
    return True


def _trouble(name: str, flow_run: UUID, state: State[Any], run_id: str | None) -> Trouble:
    said = redact(state.message or "").removeprefix("Flow run encountered an exception: ")
    kind: TroubleKind = "failed" if state.is_failed() else "crashed"
    why = f"The {name} flow {kind}: {said:.1500}"
    if state.is_cancelled() or state.is_cancelling() or isinstance(_error_in(state), KeyboardInterrupt):
        kind, why = "cancelled", f"The {name} flow was cancelled."
    return Trouble(f"{run_id or flow_run}:{kind}", kind, why, run_id)


def _error_in(state: State[Any]) -> object:
    return getattr(state.data, "result", state.data)


def _close(store: SharedStore, name: str, flow_run: UUID, state: State[Any], run_id: str | None) -> None:
    trouble = _trouble(name, flow_run, state, run_id)
    if not run_id:
        record_troubles(store, [trouble])
        text = markdown_text(trouble.message)
    else:
        close_run(store, run_id, None if state.is_completed() else (trouble.kind, trouble.message))
        cancel_work(run_id, trouble.message)
        text = Summary(store, run_id).markdown()
    leave_artifact(f"{name}-summary", text, flow_run=flow_run)
