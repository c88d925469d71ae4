"""What a night costs beyond its measurements, here and on a fleet, and what a fleet costs while it waits.

    python benchmarks/flow_overhead.py [--nights 5] [--idle 30] [--only local|fleet]

The suite has one case, which takes no time. A fleet's night counts from the request for it to its end. It needs Linux.
"""

import argparse
import os
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from local_fleet import NIGHTBENCH, local_fleet, variables_of, write_project


def report(name: str, times: list[float]) -> None:
    print(f"{name}: {times[0]:.1f} s the first time, then {median(times[1:]):.1f} s (median of {len(times) - 1})")


def local_nights(count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_project(home := Path(scratch, "project"), [0])
        times = []
        for _ in range(count):
            started = time.monotonic()
            subprocess.run([*NIGHTBENCH, "nightly"], cwd=home, env=variables_of(home), capture_output=True, check=True)
            times.append(time.monotonic() - started)
    report("nightbench nightly", times)


def cpu_seconds(pid: int) -> float:
    """Of the process and its living descendants."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(child)) for child in children)


def fleet_nights(count: int, idle: float) -> None:
    with local_fleet(2, [0]) as fleet:
        nights = [fleet.night() for _ in range(count)]
        spans = [datetime.fromisoformat(one["end_time"]) - datetime.fromisoformat(one["created"]) for one in nights]
        report("A night on two workers", [span.total_seconds() for span in spans])
        time.sleep(5)
        before = {name: cpu_seconds(process.pid) for name, process in fleet.processes.items()}
        time.sleep(idle)
        for name, process in fleet.processes.items():
            print(f"Idle, {name}: {(cpu_seconds(process.pid) - before[name]) / idle:.1%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nights", type=int, default=5, help="after the first")
    parser.add_argument("--idle", type=float, default=30, help="seconds")
    parser.add_argument("--only", choices=["local", "fleet"])
    given = parser.parse_args()
    if given.only != "fleet":
        local_nights(1 + given.nights)
    if given.only != "local":
        fleet_nights(1 + given.nights, given.idle)


if __name__ == "__main__":
    main()
