"""The fleet's own Prefect server, and how commands reach a server."""

import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from nightbench.config.fleet import is_loopback
from nightbench.errors import InputError, NightbenchError
from nightbench.flows.server import await_start, bypass_proxy, server_command
from nightbench.harness.keeper import die_with
from nightbench.paths import cache_folder
from nightbench.tasks.prefect_api import require_answer

LOCAL_API = "http://127.0.0.1:4200/api"
_STOP_SECONDS = 15


@contextmanager
def fleet_server() -> Iterator[str]:
    """The configured server, or else the one that `nightbench server` starts by default."""
    url = get_current_settings().api.url or LOCAL_API
    if url == LOCAL_API:
        bypass_proxy()
    with temporary_settings({PREFECT_API_URL: url}):
        require_answer(url, "Start it with `nightbench server`, or set PREFECT_API_URL to another.")
        yield url


def queue_flow(fleet: str, flow: str, parameters: dict[str, Any]) -> UUID:
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(f"{flow}/{fleet}")
        except ObjectNotFound:
            raise InputError(f"The server has no fleet '{fleet}'. Run `nightbench deploy` first.") from None
        return client.create_flow_run_from_deployment(deployment.id, parameters=parameters).id


def require_authentication(host: str, password: str) -> None:
    """Whoever can reach the API can run code on every worker."""
    if not is_loopback(host) and not password.partition(":")[2].strip():
        raise InputError(
            f"Anyone who reaches '{host}' could run code on the workers. Set PREFECT_SERVER_API_AUTH_STRING to "
            "USER:PASSWORD here, and PREFECT_API_AUTH_STRING to the same wherever the server is used."
        )


@contextmanager
def running_server(host: str, port: int) -> Iterator[str]:
    """Start Prefect, make it this process's server, and yield its address. Its end ends this process too."""
    secret = get_current_settings().server.api.auth_string
    password = secret.get_secret_value() if secret else ""
    require_authentication(host, password)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Port {port} of {host} cannot be used: {error.strerror}.") from None
    reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{reached}]' if ':' in reached else reached}:{port}"
    bypass_proxy(reached)
    # The UI asks whichever address the browser used, and is not unpacked where Prefect is installed.
    ui = {"PREFECT_SERVER_UI_API_URL": "/api", "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(cache_folder("prefect-ui"))}
    variables = ui | dict(os.environ) | {"PREFECT__SERVER_FINAL": "1"}
    tied = partial(die_with, os.getpid())
    server = subprocess.Popen(server_command(host, port), env=variables, preexec_fn=tied, start_new_session=True)
    stopping = threading.Event()

    def follow() -> None:
        server.wait()
        if not stopping.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    try:
        if not await_start(f"{url}/api", lambda: server.poll() is not None):
            raise NightbenchError("Prefect's server did not start.")
        threading.Thread(target=follow, daemon=True).start()
        own: dict[Any, Any] = {PREFECT_API_URL: f"{url}/api", PREFECT_API_AUTH_STRING: password or None}
        os.environ.pop("PREFECT_API_KEY", None)
        with temporary_settings(own, None, [PREFECT_API_KEY]):
            yield url
        if server.poll() is not None:
            raise NightbenchError(f"Prefect's server ended with code {server.returncode}.")
    finally:
        stopping.set()
        server.terminate()
        try:
            server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()
