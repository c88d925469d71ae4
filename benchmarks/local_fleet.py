"""A new server and store on loopback, with workers whose homes, caches and device locks are their own."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

NIGHTBENCH = [sys.executable, "-m", "nightbench"]
SUITE = """
import time
from nightbench import benchmark

@benchmark(params={{"seconds": {lengths}}})
def wait(seconds):
    time.sleep(seconds)
    return lambda: time.sleep(0.001)
"""
CONFIG = """
compare.confirm = false
environments.bare = {}
suites.waits = {source = "waits.py", worker = "machine", samples = 3, budget = 0.05}
"""


def write_project(folder: Path, lengths: list[float]) -> None:
    """A suite whose cases only wait, for these many seconds."""
    folder.mkdir()
    (folder / "waits.py").write_text(SUITE.format(lengths=lengths))
    (folder / "nightbench.toml").write_text(CONFIG)


def variables_of(home: Path) -> dict[str, str]:
    own = {"HOME": str(home), "NIGHTBENCH_LOCKS": str(home / "locks"), "PREFECT_LOGGING_LEVEL": "WARNING"}
    return own | {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if value := condition():
                return value
        time.sleep(1)
    raise TimeoutError


class Fleet:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.root, self._stack, self._url = root, stack, f"http://127.0.0.1:{self.port}/api"
        self._client = stack.enter_context(httpx.Client(base_url=self._url, trust_env=False))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, machine: str, *arguments: str) -> subprocess.Popen[bytes]:
        (home := self.root / machine).mkdir(exist_ok=True)
        variables = variables_of(home) | {"PREFECT_API_URL": self._url}
        process = subprocess.Popen([*NIGHTBENCH, *arguments], cwd=home, env=variables, stdout=subprocess.DEVNULL)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        self.processes.setdefault(machine, process)
        return process

    def api(self, method: str, path: str) -> Any:
        return self._client.request(method, path, json={}).raise_for_status().json()

    def night(self, patience: float = 300) -> dict[str, Any]:
        """Run the deployed flow, and return its flow run."""
        deployment = self.api("GET", "/deployments/name/nightly/nightbench")["id"]
        path = f"/flow_runs/{self.api('POST', f'/deployments/{deployment}/create_flow_run')['id']}"
        until(lambda: self.api("GET", path)["end_time"], patience)
        if (flow_run := self.api("GET", path))["state_type"] != "COMPLETED":
            sys.exit(f"The night is {flow_run['state_name']}: {flow_run['state']['message']}")
        return flow_run


@contextmanager
def local_fleet(workers: int, lengths: list[float]) -> Iterator[Fleet]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        fleet = Fleet(Path(scratch), stack)
        write_project(fleet.root / "control", lengths)
        fleet.start("control", "server", "--port", str(fleet.port))
        until(lambda: fleet.api("GET", "/health"))
        if fleet.start("control", "deploy").wait():
            sys.exit("The fleet could not be deployed.")
        for number in range(workers):
            fleet.start(f"worker{number}", "worker", "--tag", "machine")
        until(lambda: len(fleet.api("POST", "/work_pools/nightbench-machine/workers/filter")) == workers)
        yield fleet
