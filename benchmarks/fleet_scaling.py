"""How much sooner a night ends with more workers, on cases that only wait.

    python benchmarks/fleet_scaling.py [--workers 1 4] [--cases 48] [--seconds 210]

Each count gets a new server, and new workers whose homes, caches and device locks are their own. The store is new too,
so no past durations help. The time is that of the deployed `nightly` flow, from its start to its end.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx

from nightbench.store import Store

TARGET = 3.2  # for four workers against one
NIGHTBENCH = [sys.executable, "-m", "nightbench"]
SUITE = """
import time
from nightbench import benchmark

@benchmark(params={{"seconds": {lengths}}})
def wait(seconds):
    time.sleep(seconds)
    return lambda: time.sleep(0.001)
"""
CONFIG = '[environments.bare]\n[suites.waits]\nsource = "waits.py"\nworker = "machine"\nsamples = 3\nbudget = 0.05\n'


def until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except httpx.HTTPError:
            pass
        time.sleep(1)
    raise TimeoutError


def night(workers: int, lengths: list[float]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        root, url = Path(scratch), f"http://127.0.0.1:{port}/api"
        client = stack.enter_context(httpx.Client(base_url=url, trust_env=False))

        def start(machine: str, *arguments: str) -> subprocess.Popen[bytes]:
            home = root / machine
            home.mkdir(exist_ok=True)
            own = {"HOME": str(home), "NIGHTBENCH_LOCKS": str(home / "locks"), "PREFECT_API_URL": url}
            own |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
            own["PREFECT_LOGGING_LEVEL"] = "WARNING"
            process = subprocess.Popen([*NIGHTBENCH, *arguments], cwd=home, env=own, stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def post(path: str) -> httpx.Response:
            return client.post(path, json={}).raise_for_status()

        (root / "control").mkdir()
        (root / "control/waits.py").write_text(SUITE.format(lengths=lengths))
        (root / "control/nightbench.toml").write_text(CONFIG)
        start("control", "server", "--port", str(port))
        until(lambda: client.get("/health").is_success)
        if start("control", "deploy").wait():
            sys.exit("The fleet could not be deployed.")
        for number in range(workers):
            start(f"worker{number}", "worker", "--tag", "machine")
        until(lambda: len(post("/work_pools/nightbench-machine/workers/filter").json()) == workers)

        deployment = client.get("/deployments/name/nightly/nightbench").json()["id"]
        started = []
        until(lambda: started.append(post(f"/deployments/{deployment}/create_flow_run").json()["id"]) or True)
        until(lambda: client.get(f"/flow_runs/{started[0]}").raise_for_status().json()["end_time"], 300 + sum(lengths))
        flow_run = client.get(f"/flow_runs/{started[0]}").json()

        os.environ["NIGHTBENCH_CACHE"] = str(root / "cache")
        with Store(root / "control/.nightbench").connect() as connection:
            [(stored,)] = connection.sql("SELECT count(*) FROM measurements WHERE metric = 'latency'").fetchall()
        if (flow_run["state_type"], stored) != ("COMPLETED", len(lengths)):
            sys.exit(f"The night is {flow_run['state_name']}, with {stored} of {len(lengths)} cases.")
        return float(flow_run["total_run_time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--cases", type=int, default=48)
    parser.add_argument("--seconds", type=float, default=210, help="of waiting, in all the cases together")
    given = parser.parse_args()
    # From half the mean to one and a half times it, in a fixed but mixed order.
    weights = sorted((0.5 + place / given.cases for place in range(given.cases)), key=lambda weight: weight * 37 % 1)
    lengths = [round(given.seconds * weight / sum(weights), 3) for weight in weights]
    times = {}
    for workers in given.workers:
        times[workers] = night(workers, lengths)
        print(f"{workers} workers: {times[workers]:.1f} s for {given.cases} cases that wait {sum(lengths):.0f} s")
    if {1, 4} <= times.keys():
        print(f"Four workers end {times[1] / times[4]:.2f} times sooner than one. The target is {TARGET}.")
        sys.exit(times[1] / times[4] < TARGET)


if __name__ == "__main__":
    main()
