"""What the benchmarks against other harnesses share. A sweep gives each case's median latency, by name."""

import json
import time
from statistics import geometric_mean

from playground import nightbench_json, write


def sweep_with_nightbench(folder, suite, settings, python, naming):
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    write(folder / "nightbench.toml", "\n".join([f"[suites.{suite}]", *lines]))
    rows = nightbench_json(folder, "run", suite, "--python", str(python), "--profile", "full")
    latencies = (row for row in rows if row["metric"] == "latency" and row["status"] == "ok")
    return {" ".join(str(row["params"][name]) for name in naming): row["value"] for row in latencies}


def timed(sweep, *arguments):
    started = time.perf_counter()
    return sweep(*arguments), time.perf_counter() - started


def compare(ours, theirs):
    (our_latencies, our_seconds), (their_latencies, their_seconds) = ours, theirs
    ratios = {
        name: latency / their_latencies[name] for name, latency in our_latencies.items() if name in their_latencies
    }
    print(f"{'case':32} {'nightbench':>12} {'peer':>12}  ratio")
    for name, ratio in ratios.items():
        print(f"{name:32} {our_latencies[name] * 1e3:9.2f} ms {their_latencies[name] * 1e3:9.2f} ms  {ratio:5.2f}")
    print(f"Latency ratio: geometric mean {geometric_mean(ratios.values()):.2f} over {len(ratios)} cases")
    print(f"Sweep: {our_seconds:.1f} s against {their_seconds:.1f} s, {their_seconds / our_seconds:.1f} times faster")
    if unmatched := our_latencies.keys() ^ their_latencies.keys():
        raise SystemExit(f"The sweeps are not alike, since only one tool measured: {sorted(unmatched)}")
