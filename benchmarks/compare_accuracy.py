"""How often `nightbench compare` is wrong, on real torch work.

python benchmarks/compare_accuracy.py measure FOLDER [--busy] [--invocations 10] [OPTIONS OF COMPARE]
python benchmarks/compare_accuracy.py report FOLDER...

An invocation compares two commits on 20 cases. Ten are the same on both sides, and ten do 21 rounds of their work
in place of 20. `report` counts the verdicts, and resamples the equal cases' pairs into invocations of 50 cases.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from playground import commit, nightbench_json, write

from nightbench.analysis.comparison import LOOKS, Margins, compare_all, decide
from nightbench.store import Store

SUITE = """
import lib, torch
from torch import nn
from nightbench import benchmark

LAYERS = {
    "mlp": lambda n: (nn.Sequential(nn.Linear(n, 4 * n), nn.GELU(), nn.Linear(4 * n, n)), torch.randn(64, n)),
    "attention": lambda n: (nn.TransformerEncoderLayer(n, 4, 2 * n, batch_first=True), torch.randn(2, 32, n)),
    "convolution": lambda n: (nn.Sequential(nn.Conv2d(n // 4, n // 4, 3), nn.ReLU()), torch.randn(2, n // 4, 16, 16)),
    "gru": lambda n: (nn.GRU(n, n), torch.randn(4, 8, n)),
    "norm": lambda n: (nn.Sequential(nn.LayerNorm(n), nn.Softmax(-1)), torch.randn(512, n)),
}

@benchmark(params={"layer": list(LAYERS), "width": [32, 64], "planted": [False, True]})
def forward(layer, width, planted):
    module, x = LAYERS[layer](width)
    module.eval()
    rounds = range(lib.ROUNDS if planted else 20)

    @torch.no_grad()
    def step():
        for _ in rounds:
            module(x)
    return step
"""
CONFIG = """
project.repo = "repo"
environments.main.requirements = ["torch", "numpy", "setuptools"]
suites.s = {source = "suite.py", device = "cpu"}
"""
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.05, 2)
    while time.monotonic() < until:
        bytes(4 << 20)
    time.sleep(random.uniform(0.05, 2))
"""
TRIALS, CASES = 4000, 50


def measure(folder, busy, invocations, options):
    write(folder / "suite.py", SUITE)
    write(folder / "nightbench.toml", CONFIG)
    a, b = (commit(folder / "repo", {"lib.py": f"ROUNDS = {rounds}"}) for rounds in (20, 21))
    with ExitStack() as stack, (folder / "verdicts.jsonl").open("a") as verdicts:
        if busy:
            stack.callback(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]).kill)
        for _ in range(invocations):
            print(json.dumps(nightbench_json(folder, "compare", a, b, *options)["cases"]), file=verdicts, flush=True)


def report(folders):
    lines = [line for folder in folders for line in (folder / "verdicts.jsonl").read_text().splitlines()]
    cases = [case for line in lines for case in json.loads(line)]
    for planted, metric in ((False, "latency"), (False, "peak_memory"), (True, "latency")):
        chosen = [case for case in cases if (case["params"]["planted"], case["metric"]) == (planted, metric)]
        name, pairs = "+5%" if planted else "A/A", np.median([case["pairs"] for case in chosen])
        print(f"{name} {metric}: {dict(Counter(case['verdict'] for case in chosen))}, {pairs:g} pairs")
    pools, rng = recorded_pairs([Store(folder / ".nightbench") for folder in folders]), np.random.default_rng(0)
    false = sum(
        any(is_called_worse(pools[at], rng) for at in rng.integers(len(pools), size=CASES)) for _ in range(TRIALS)
    )
    print(f"{false} of {TRIALS} resampled invocations of {CASES} equal cases had a `worse`")


def recorded_pairs(stores):
    """Each equal case's log ratios, as they were measured: any bias between the sides is left in."""
    runs = [
        (store, run_id) for store in stores for (run_id,) in store.connect().sql("SELECT run_id FROM runs").fetchall()
    ]
    pools = {}
    for store, run_id in runs:
        results = store.read_run(run_id).results
        equal = list({result.case for result in results if not result.case.params["planted"]})
        for one in compare_all(equal, results, ["latency"], Margins(), 1):
            pools.setdefault(one.case.name, []).extend(one.logs)
    return [pools[name] for name in sorted(pools)]


def is_called_worse(pool, rng):
    logs = rng.choice(pool, LOOKS[-1]).tolist()
    verdicts = (decide(logs[:look], 2 * CASES, Margins()) for look in LOOKS)
    return next((verdict for verdict in verdicts if verdict != "unknown"), None) == "worse"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["measure", "report"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--busy", action="store_true", help="with a neighbour that takes a core in bursts")
    parser.add_argument("--invocations", type=int, default=10)
    arguments, options = parser.parse_known_args()
    if arguments.action == "measure":
        measure(arguments.folders[0], arguments.busy, arguments.invocations, options)
    else:
        report(arguments.folders)
