"""What isolating a case costs, and whether its latency agrees with torch.utils.benchmark.

python benchmarks/isolation.py PYTHON      # an interpreter with torch and transformers
"""

import json
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

import nightbench

TINY = """
import torch
from transformers import BertModel
from nightbench import benchmark

@benchmark(params={"n": range(%d)})
def tiny(n):
    x = torch.ones(8)
    return lambda: x + x
"""
STEPS = """
import torch

def make(size):
    a = torch.randn(size, size)
    return lambda: a @ a
"""
AGREEMENT = (
    STEPS
    + """
from nightbench import benchmark

@benchmark(params={"size": %s})
def matmul(size):
    return make(size)
"""
)
PEER = (
    STEPS
    + """
import json, os
from torch.utils.benchmark import Timer

threads = len(os.sched_getaffinity(0))
def measure(size):
    timer = Timer("step()", globals={"step": make(size)}, num_threads=threads)
    return timer.blocked_autorange(min_run_time=1 if size < 2000 else 3).median
print(json.dumps([measure(size) for size in %s]))
"""
)
SIZES = [96, 208, 464, 1024, 2240, 4800]  # about 10 µs to 1 s on two cores
ROUNDS = 4


def run(python, source, settings=""):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.py").write_text(source)
        Path(folder, "nightbench.toml").write_text(f'[suites.s]\nsource = "suite.py"\ndevice = "cpu"\n{settings}')
        command = [sys.executable, "-m", "nightbench", "run", "--python", python]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return nightbench.query(
            "FROM results WHERE metric = 'latency' ORDER BY measured_at", store=f"{folder}/.nightbench"
        )


def isolation(python):
    """From one stored result to the next: start, set-up, one call, memory, exit and the write to the store."""
    costs = {}
    for fork, cases in (("true", 30), ("false", 5)):
        ends = run(python, TINY % cases, f"fork = {fork}\nsamples = 1\nbudget = 0.001").measured_at
        costs[fork] = median((later - earlier).total_seconds() for earlier, later in pairwise(ends))
    print(f"A case: forked {costs['true']:.3f} s, fresh {costs['false']:.2f} s, {costs['false'] / costs['true']:.0f}x")


def agreement(python):
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(list(run(python, AGREEMENT % SIZES).value))
        theirs.append(json.loads(subprocess.check_output([python, "-c", PEER % SIZES])))
    print("size  nightbench (range)   torch.utils.benchmark (range)   ratio")
    for size, mine, peer in zip(SIZES, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        spans = [f"{median(values):.3g} s ({min(values):.3g} to {max(values):.3g})" for values in (mine, peer)]
        print(size, *spans, f"{median(mine) / median(peer):.3f}", sep="  ")


if __name__ == "__main__":
    isolation(sys.argv[1])
    agreement(sys.argv[1])
