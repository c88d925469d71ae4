"""Settings that must be in place before Prefect is imported."""

import os

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def prepare_prefect(*, quiet: bool) -> None:
    """`quiet` keeps Prefect's own lines off the terminal, for commands that report progress themselves."""
    for name, value in (
        TELEMETRY_OFF | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"} if quiet else TELEMETRY_OFF
    ).items():
        os.environ.setdefault(name, value)
