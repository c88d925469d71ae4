"""How much sooner a night ends with more workers, on cases that only wait.

    python benchmarks/fleet_scaling.py [--workers 1 4] [--cases 48] [--seconds 210]

Each count gets a new server, and new workers whose homes, caches and device locks are their own. The store is new too,
so no past durations help. The time is that of the deployed `nightly` flow, from its start to its end.
"""

import argparse
import os
import sys

from local_fleet import local_fleet

from nightbench.store import Store

TARGET = 3.2  # for four workers against one


def night(workers: int, lengths: list[float]) -> float:
    with local_fleet(workers, lengths) as fleet:
        flow_run = fleet.night(300 + sum(lengths))
        os.environ["NIGHTBENCH_CACHE"] = str(fleet.root / "cache")
        with Store(fleet.root / "control/.nightbench").connect() as connection:
            [(stored,)] = connection.sql("SELECT count(*) FROM results WHERE metric = 'latency'").fetchall()
    if stored != len(lengths):
        sys.exit(f"The night has {stored} of {len(lengths)} cases.")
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
