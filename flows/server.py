"""A Prefect server for the length of one command, where none is configured.

It imports little, so that the server can be starting while this process imports the rest of Prefect.
"""

import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

import httpx
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)
lazy from prefect import tags

from nightbench.config.loading import load_config
from nightbench.errors import NightbenchError
from nightbench.flows.launch import YOUNG_OBJECTS
from nightbench.paths import cache_folder
from nightbench.records import now
from nightbench.runner.locks import locked
from nightbench.runner.processes import Process
lazy from nightbench.flows.secret_blocks import load_secrets
lazy from nightbench.tasks.prefect_api import await_history, require_answer
lazy from nightbench.tasks.sending import fleet_tag

_START_SECONDS = 180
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
def prefect_server(*modules: str) -> Iterator[None]:
    """Use the configured server, or else start one on loopback and stop it afterwards. Import `modules` meanwhile."""
    url = get_current_settings().api.url
    with _configured_server(url) if url else _own_server(modules):
        yield


@contextmanager
def _configured_server(url: str) -> Iterator[None]:
    require_answer(url, "Start it, or unset PREFECT_API_URL.")
    fleet = load_config().fleet.name
    load_secrets(fleet)
    with tags(fleet_tag(fleet)):
        yield


@contextmanager
def _own_server(modules: Sequence[str]) -> Iterator[None]:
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
            for module in modules:
                import_module(module)
            if not await_start(url, server.has_ended):
                raise NightbenchError(f"Prefect's server did not start:\n{server.log()}")
        started = now()
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}, None, [PREFECT_API_KEY]):
            try:
                yield
            finally:
                await_history(started)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def server_command(host: str, port: int) -> list[str]:
    application = ["--factory", "nightbench.deployments.application:application", "--log-level", "error"]
    application += [
        "--timeout-keep-alive",
        "30",
    ]  # longer than clients reuse a connection, or one is cut in mid-request
    uvicorn = f"import gc; gc.set_threshold({YOUNG_OBJECTS}); import uvicorn; uvicorn.main()"
    return [sys.executable, "-P", "-c", uvicorn, *application, "--host", host, "--port", str(port)]


def bypass_proxy(host: str = "127.0.0.1") -> None:
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), host]))


def await_start(url: str, has_ended: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline and not has_ended():
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return True
            time.sleep(0.05)
    return False
