"""The pools, deployments, schedules and automations that nightbench.toml describes."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from nightbench.config.fleet import CONTROL, FleetConfig, kind_of, pool_name
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.flows.bisect import bisect
from nightbench.flows.commit import commit
from nightbench.flows.nightly import nightly
from nightbench.flows.release import release
from nightbench.flows.watchdog import watchdog
from nightbench.flows.work import work
from nightbench.runner.watching import note_schedule
from nightbench.store import Store
from nightbench.tasks.prefect_api import online_workers
from nightbench.tasks.recovery import DEPLOYED_SETTINGS
from nightbench.tasks.sending import SILENT, fleet_tag

COMMIT_EVENT = "nightbench.commit"
_HOURLY = "17 * * * *"
_THREE_HEARTBEATS = 90
_ENDINGS = ("Completed", "Failed", "Refused", "Crashed", "Cancelled", "TimedOut", "Paused", "Suspended")


def deploy(config: Config, file: Path) -> list[list[Any]]:
    """Create or update everything, and return a row for each pool: its name, its work and its online workers."""
    fleet = config.fleet
    suites_of: dict[str, list[str]] = {}
    for name, suite in config.suites.items():
        for kind in dict.fromkeys(map(kind_of, suite.worker)):
            suites_of.setdefault(kind, []).append(name)
    controlled = _control_deployments(config, file)
    note_schedule(Store(config.store), fleet)
    with get_client(sync_client=True) as client:
        for kind in dict.fromkeys([CONTROL, *suites_of]):
            _create_pool(client, pool_name(fleet.name, kind), kind)
        for kind in suites_of:
            pool = pool_name(fleet.name, kind)
            _deployment(fleet, work, pool, name=pool).apply()
        for deployment in controlled:
            deployment.apply()
        _save(client, _crash_silent_flows(fleet))
        work_of = [(CONTROL, [str(one.flow_name) for one in controlled]), *suites_of.items()]
        return [
            [pool := pool_name(fleet.name, kind), kind, ", ".join(names), len(online_workers(client, pool))]
            for kind, names in work_of
        ]


def _create_pool(client: SyncPrefectClient, name: str, kind: str) -> None:
    """A pool has no concurrency limit, which a dead flow run would use up. Each worker limits itself."""
    pool = WorkPoolCreate(
        name=name,
        type=ProcessWorker.type,
        description=f"Start a worker with: nightbench worker --tag {kind.replace('+', ' --tag ')}",
        base_job_template=ProcessWorker.get_default_base_job_template(),
    )
    try:
        client.create_work_pool(pool)
    except ObjectAlreadyExists:
        return  # as its operator has it, paused or not


def _control_deployments(config: Config, file: Path) -> list[RunnerDeployment]:
    fleet = config.fleet
    stored = config.model_copy(update={"store": str(Store(config.store))})  # without a password
    to_report_with = stored.model_dump_json(include={"folder", "store", "slack", "fleet", "report"}, exclude_unset=True)
    variables = {"NIGHTBENCH_CONFIG": str(file), DEPLOYED_SETTINGS: to_report_with}
    if os.environ.get("NIGHTBENCH_STORE"):
        variables["NIGHTBENCH_STORE"] = stored.store
    merged = DeploymentEventTrigger(
        name=f"{fleet.name}: measure each merge",
        expect={COMMIT_EVENT},
        match={"prefect.resource.id": f"nightbench.{fleet.name}"},
        parameters={"ref": {"__prefect_kind": "jinja", "template": "{{ event.payload.commit }}"}},
    )
    died = DeploymentEventTrigger(
        name=f"{fleet.name}: see to flows that crashed or were cancelled",
        expect={"prefect.flow-run.Crashed", "prefect.flow-run.Cancelled"},
        match_related=[
            _tagged(fleet),
            {
                "prefect.resource.role": "flow",
                "prefect.resource.name": [one.name for one in (nightly, commit, release, bisect)],
            },
        ],
    )
    settings: list[tuple[Flow[..., Any], dict[str, Any]]] = [
        (nightly, {"schedule": _each_night(fleet)}),
        (commit, {"triggers": [merged]}),
        (release, {}),
        (bisect, {}),
        (watchdog, {"schedule": Cron(_HOURLY, slug="hourly"), "triggers": [died]}),
    ]
    pool = pool_name(fleet.name, CONTROL)
    return [
        _deployment(fleet, flow, pool, name=fleet.name, job_variables={"env": variables}, **own)
        for flow, own in settings
    ]


def _each_night(fleet: FleetConfig) -> Schedule:
    try:
        CronSchedule(cron=fleet.schedule, timezone=fleet.timezone)
    except ValidationError as error:  # the watchdog knows more spellings, such as 5L for the last Friday
        raise InputError(f"Prefect refuses fleet.schedule or fleet.timezone. {error.errors()[0]['msg']:.200}") from None
    return Cron(fleet.schedule, timezone=fleet.timezone, slug="nightly")


def _deployment(fleet: FleetConfig, flow: Flow[..., Any], pool: str, **settings: Any) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow, work_pool_name=pool, tags=[fleet_tag(fleet.name)], entrypoint_type=EntrypointType.MODULE_PATH, **settings
    )


def _crash_silent_flows(fleet: FleetConfig) -> AutomationCore:
    """A flow run whose machine died would otherwise stay Running forever.

    No heartbeat arrives while the server is down either, so the silence has to outlast an outage.
    """
    heartbeat = "prefect.flow-run.heartbeat"
    trigger = {
        "after": {heartbeat},
        "expect": {heartbeat, *(f"prefect.flow-run.{ending}" for ending in _ENDINGS)},
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": _tagged(fleet),
        "for_each": {"prefect.resource.id"},
        "posture": Posture.Proactive,
        "within": timedelta(seconds=_THREE_HEARTBEATS + max(fleet.lost_after, fleet.outage)),
    }
    return AutomationCore(
        name=f"{fleet.name}: mark silent flow runs as crashed",
        trigger=EventTrigger.model_validate(trigger),
        actions=[ChangeFlowRunState(state=StateType.CRASHED, name="Crashed", force=True, message=SILENT)],
    )


def _tagged(fleet: FleetConfig) -> dict[str, Any]:
    return {"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{fleet_tag(fleet.name)}"}


def _save(client: SyncPrefectClient, automation: AutomationCore) -> None:
    if existing := client.read_automations_by_name(automation.name):
        client.update_automation(existing[0].id, automation)
    else:
        client.create_automation(automation)
