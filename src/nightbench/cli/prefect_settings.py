"""Settings that must be in place before Prefect is imported. Commands import it lazily for that reason."""

import gc
import os

lazy from nightbench.flows.launch import YOUNG_OBJECTS

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
_HEARTBEATS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}  # the fleet's automation counts on these
_SERVICE = {"PREFECT_CLIENT_MAX_RETRIES": "8"}  # over eight minutes, for a server that restarts


def prepare_prefect(*, quiet: bool) -> None:
    """`quiet` keeps Prefect's own lines off the terminal, for commands that report progress themselves."""
    gc.set_threshold(YOUNG_OBJECTS)
    own = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"} if quiet else _SERVICE
    for name, value in (TELEMETRY_OFF | _HEARTBEATS | own).items():
        os.environ.setdefault(name, value)
