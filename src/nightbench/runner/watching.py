"""What the watchdog can tell from the store alone: a night that never began, is empty, or never ended."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from nightbench.config.fleet import FleetConfig
from nightbench.records import Note
from nightbench.runner.closing import close_run
from nightbench.runner.troubles import Trouble, record_troubles
from nightbench.store import Store
from nightbench.store.schema import quoted
from nightbench.store.shared import SharedStore

_SCHEDULE = {"schedule", "timezone", "grace", "deadline"}


@dataclass(frozen=True)
class OpenRun:
    """A run that a flow has taken on, and has not ended."""

    id: str
    flow_run: str
    last_sign: datetime


def note_schedule(store: Store, fleet: FleetConfig) -> None:
    """Keep the schedule in the store, for a watchdog that has nothing else."""
    body = fleet.model_dump(include=_SCHEDULE)
    if (deployed := _deployed(store)) is None or deployed[0].model_dump(include=_SCHEDULE) != body:
        store.add(None, Note("schedule", "", body))


def watch(store: SharedStore, configured: FleetConfig, moment: datetime) -> Trouble | None:
    """Close abandoned runs, and record and return what is wrong with the last night that was due."""
    fleet, since = _deployed(store) or (configured, None)
    fleet = fleet.model_copy(update=configured.model_dump(include=_SCHEDULE, exclude_unset=True))
    # A silent run may only be waiting, for as long as its attempts may take.
    silence = timedelta(seconds=fleet.deadline + fleet.grace)
    for run in open_runs(store):
        if moment - run.last_sign > silence:
            close_run(store, run.id, ("crashed", f"The flow stopped without a word at {_clock(run.last_sign, fleet)}."))
    trouble = _last_night(store, fleet, since, moment)
    record_troubles(store, [trouble] if trouble else [])
    return trouble


def open_runs(store: Store) -> list[OpenRun]:
    with store.connect() as connection:
        begun = connection.execute("""
            SELECT run_id, arg_max(key, written_at) FILTER (kind = 'flow'), max(written_at) FROM notes GROUP BY run_id
            HAVING arg_max(kind, written_at) FILTER (kind IN ('flow', 'end')) = 'flow' ORDER BY run_id
        """).fetchall()
        found = []
        for run_id, flow_run, noted in begun:  # one by one, since a join would read the whole history
            query = f"SELECT max(measured_at) FROM measurements WHERE run_id = {quoted(run_id)}"
            found.append(OpenRun(run_id, flow_run, max(noted, connection.execute(query).fetchall()[0][0] or noted)))
    return found


def run_of_flow(store: Store, flow_run: str) -> str | None:
    with store.connect() as connection:
        query = f"SELECT max(run_id) FROM notes WHERE kind = 'flow' AND key = {quoted(flow_run)}"
        found: str | None = connection.execute(query).fetchall()[0][0]
    return found


def _deployed(store: Store) -> tuple[FleetConfig, datetime] | None:
    with store.connect() as connection:
        query = "SELECT body, written_at FROM notes WHERE kind = 'schedule' ORDER BY written_at DESC LIMIT 1"
        row = connection.execute(query).fetchone()
    return (FleetConfig(**json.loads(row[0])), row[1]) if row else None


def _last_night(store: Store, fleet: FleetConfig, since: datetime | None, moment: datetime) -> Trouble | None:
    latest = (moment - timedelta(seconds=fleet.grace)).astimezone(ZoneInfo(fleet.timezone))
    times = CronSim(fleet.schedule, latest, reverse=True)
    due, before = next(times), next(times)
    # A run belongs to the nearest time of the schedule, so last night's late start does not hide tonight's absence.
    start = due - (due - before) / 2
    of_night = f"origin = 'nightly' AND timestamp >= {quoted(start.isoformat())}"
    with store.connect() as connection:
        nights = connection.execute(f"""
            SELECT run_id, run_id IN (SELECT run_id FROM results WHERE status = 'ok' AND {of_night})
            FROM runs WHERE {of_night} ORDER BY timestamp
        """).fetchall()
    if any(measured for _, measured in nights):
        return None
    if not nights:
        if since and due < since:
            return None
        advice = "Check the Prefect server and its control worker."
        return Trouble(
            f"missed:{due.isoformat()}", "missed", f"No night has begun since {_clock(due, fleet)}. {advice}"
        )
    run_id = nights[-1][0]
    if run_id in {run.id for run in open_runs(store)}:  # a build can take hours
        return None
    return Trouble(f"{run_id}:empty", "empty", "The nightly run measured nothing.", run_id)


def _clock(moment: datetime, fleet: FleetConfig) -> str:
    return f"{moment.astimezone(ZoneInfo(fleet.timezone)):%Y-%m-%d %H:%M %Z}"
