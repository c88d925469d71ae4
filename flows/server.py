"""A Prefect server for the length of one command, where none is configured."""

import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import httpx
from prefect import get_client, tags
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

from nightbench.config.loading import load_config
from nightbench.errors import InputError, NightbenchError
from nightbench.flows.secret_blocks import load_secrets
from nightbench.paths import cache_folder
from nightbench.records import now
from nightbench.redaction import redact
from nightbench.runner.locks import locked
from nightbench.runner.processes import Process
from nightbench.tasks.sending import fleet_tag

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
        require_answer(url, "Start it, or unset PREFECT_API_URL.")
        fleet = load_config().fleet.name
        load_secrets(fleet)
        with tags(fleet_tag(fleet)):
            yield
        return
    home = cache_folder("prefect")
    password = f"nightbench:{secrets.token_urlsafe()}"
    # Prefect's own variables could name a database that another server owns.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | _SETTINGS
    variables |= {"PREFECT_HOME": str(home), "PREFECT_SERVER_API_AUTH_STRING": password}
    variables["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    bypass_proxy()
    with Process(_START_SECONDS) as server:
        with locked(home / "starting.lock"):  # two servers must not migrate one database at once
            port = _free_port()
            url = f"http://127.0.0.1:{port}/api"
            server.spawn(server_command("127.0.0.1", port), variables, home)
            if not await_start(url, server.has_ended):
                raise NightbenchError(f"Prefect's server did not start:\n{server.log()}")
        started = now()
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}, None, [PREFECT_API_KEY]):
            try:
                yield
            finally:
                _await_history(started)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def server_command(host: str, port: int, factory: str = "prefect.server.api.server:create_app") -> list[str]:
    application = ["--factory", factory, "--log-level", "error"]
    return [sys.executable, "-P", "-m", "uvicorn", *application, "--host", host, "--port", str(port)]


def bypass_proxy(host: str = "127.0.0.1") -> None:
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), host]))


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


def await_start(url: str, has_ended: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline and not has_ended():
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return True
            time.sleep(0.05)
    return False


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
