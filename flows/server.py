"""A Prefect server for the length of one command, where none is configured."""

import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import httpx
from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from nightbench.errors import NightbenchError
from nightbench.paths import cache_folder
from nightbench.records import now
from nightbench.redaction import redact
from nightbench.runner.locks import locked
from nightbench.runner.processes import Process

_START_SECONDS = 180
_HISTORY_SECONDS = 15
_SETTINGS = {
    # Without the scheduler and the other loops, which would take the cores from a measurement.
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "1",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
}


@contextmanager
def prefect_server() -> Iterator[None]:
    """Use the configured server, or else start one on loopback and stop it afterwards."""
    if url := get_current_settings().api.url:
        _require_answer(url)
        yield
        return
    home = cache_folder("prefect")
    password = f"nightbench:{secrets.token_urlsafe()}"
    # Prefect's own variables could name a database that another server owns.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | _SETTINGS
    variables |= {"PREFECT_HOME": str(home), "PREFECT_SERVER_API_AUTH_STRING": password}
    variables["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    os.environ["no_proxy"] = ",".join(
        filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"])
    )
    with Process(_START_SECONDS) as server:
        with locked(home / "starting.lock"):  # two servers must not migrate one database at once
            port = _free_port()
            url = f"http://127.0.0.1:{port}/api"
            application = ["--factory", "prefect.server.api.server:create_app", "--log-level", "error"]
            server.spawn([sys.executable, "-m", "uvicorn", *application, "--port", str(port)], variables, home)
            _await_start(server, url)
        started = now()
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}, None, [PREFECT_API_KEY]):
            try:
                yield
            finally:
                _await_history(started)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _require_answer(url: str) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise NightbenchError(
                redact(f"The Prefect server at {url} does not answer ({error}). Start it, or unset PREFECT_API_URL.")
            )


def _await_start(server: Process, url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline and not server.has_ended():
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return
            time.sleep(0.05)
    raise NightbenchError(f"Prefect's server did not start:\n{server.log()}")


def _await_history(since: datetime) -> None:
    """Task runs reach the database as events, some time after they end. Stopping sooner would lose them."""
    APILogWorker.drain_all(timeout=_HISTORY_SECONDS)
    EventsWorker.drain_all(timeout=_HISTORY_SECONDS)
    deadline = time.monotonic() + _HISTORY_SECONDS
    recent = TaskRunFilter.model_validate({"start_time": {"after_": since}})
    with get_client(sync_client=True) as client, suppress(httpx.HTTPError):
        seen = None
        while time.monotonic() < deadline:
            states = {run.id: run.state for run in client.read_task_runs(task_run_filter=recent)}
            if states == seen and all(state and state.is_final() for state in states.values()):
                return
            seen = states
            time.sleep(0.25)
