"""A real fleet on loopback: a Prefect server with a password, a local S3 server, and workers in separate homes."""

import json
import logging
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
from moto.server import ThreadedMotoServer

from nightbench.harness.keeper import die_with
from nightbench.runner.watching import run_of_flow
from nightbench.store import Store
from support import NIGHTBENCH, nightbench, wait_until

PASSWORD = "operator:prefect-password"
PATIENCE = 240  # seconds for anything, on a loaded machine


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class LocalS3:
    """Its buckets outlast a stop."""

    url = "s3://benchmarks/store"

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.port = free_port()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "dummy-access-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-store-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }
        self.start()
        with httpx.Client(base_url=self.variables["AWS_ENDPOINT_URL"], trust_env=False) as client:
            client.put("/benchmarks").raise_for_status()

    def start(self):
        self._server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._server.start()

    def stop(self):
        self._server.stop()

    def use(self, monkeypatch):
        import s3fs

        s3fs.S3FileSystem.clear_instance_cache()
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)


class Fleet:
    def __init__(self, root):
        self.root, self.folder, self.port, self.s3 = root, root / "control" / "project", free_port(), LocalS3()
        self.folder.mkdir(parents=True)
        self.processes, self._commands = {}, {}
        url = f"http://127.0.0.1:{self.port}/api"
        self._api = httpx.Client(base_url=url, auth=tuple(PASSWORD.split(":")), trust_env=False, timeout=PATIENCE)
        foreign = ("NIGHTBENCH_", "SLACK_", "PREFECT_", "AWS_", "XDG_")
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self._variables |= self.s3.variables | {
            "PREFECT_API_URL": url,
            "PREFECT_API_AUTH_STRING": PASSWORD,
            "PREFECT_SERVER_API_AUTH_STRING": PASSWORD,
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT1S",
            "PREFECT_SERVER_SERVICES_FOREMAN_LOOP_SECONDS": "2",
            "PREFECT_WORKER_QUERY_SECONDS": "4",
            "PREFECT_WORKER_HEARTBEAT_SECONDS": "2",
            "PREFECT_CLIENT_MAX_RETRIES": "7",
        }

    def variables(self, machine):
        home = self.root / machine
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        own = {"HOME": home, "TMPDIR": home / "tmp", "NIGHTBENCH_LOCKS": home / "locks"}
        return self._variables | {name: str(path) for name, path in own.items()}

    def start(self, name, *arguments, machine=None, before=(), **variables):
        """Start a command, or start it again."""
        machine, command, variables = self._commands.setdefault(
            name, (machine or name, [*before, *NIGHTBENCH, *map(str, arguments)], variables)
        )
        variables = self.variables(machine) | variables
        folder = self.folder if machine == "control" else self.root / machine
        tied = partial(die_with, os.getpid())
        with (self.root / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                command, env=variables, cwd=folder, stdout=log, stderr=log, preexec_fn=tied
            )
        return self.processes[name]

    def start_server(self, **variables):
        self.start("server", "server", "--port", self.port, machine="control", **variables)

    def start_worker(self, name, *tags, **options):
        self.start(name, "worker", *(f"--tag={tag}" for tag in tags), "--cpu-stands-in", "--name", name, **options)

    def end(self, name, by=signal.SIGKILL):
        process = self.processes.pop(name)
        process.send_signal(by)
        return process.wait(PATIENCE)

    def close(self):
        for name in list(self.processes):
            self.end(name)
        self.s3.stop()
        self._api.close()

    def command(self, *arguments, **options):
        return nightbench(*arguments, env=self.variables("control"), cwd=self.folder, **options)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def api(self, path, body=None, method="POST"):
        response = self._api.request(method, path, json=body)
        assert response.is_success, f"{response.status_code} {response.text}"
        return response.json() if response.content else None

    def answers(self):
        with suppress(httpx.TransportError):
            return self._api.get("/health").is_success

    def until(self, condition):
        """As wait_until, but gently, since the server shares the cores."""
        return wait_until(lambda: condition() or time.sleep(0.3), PATIENCE)

    def online(self, kind):
        workers = self.api(f"/work_pools/nightbench-{kind}/workers/filter", {})
        return {worker["name"].partition("@")[2] for worker in workers if worker["status"] == "ONLINE"}

    def deployment(self, flow):
        return self.api(f"/deployments/name/{flow}/nightbench", method="GET")

    def run(self, flow, **parameters):
        return self.api(f"/deployments/{self.deployment(flow)['id']}/create_flow_run", {"parameters": parameters})["id"]

    def flow_run(self, flow_run):
        return self.api(f"/flow_runs/{flow_run}", method="GET")

    def flow_runs(self, flow, *states):
        wanted = {"state": {"type": {"any_": states}}} if states else {}
        return self.api("/flow_runs/filter", {"flows": {"name": {"any_": [flow]}}, "flow_runs": wanted})

    def await_state(self, flow_run, state):
        def reached():
            now = self.flow_run(flow_run)["state"]
            assert now["type"] == state or now["type"] not in ("COMPLETED", "FAILED"), json.dumps(now)
            return now["type"] == state

        self.until(reached)

    def records(self, flow_run):
        store = Store(self.s3.url)
        return store.read_run(run_of_flow(store, flow_run))

    def artifact(self, flow_run):
        found = self.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
        return "\n".join(artifact["data"] for artifact in found if artifact["type"] == "markdown")


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
