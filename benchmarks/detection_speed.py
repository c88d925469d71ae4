"""The time to judge one night, in memory and through the store, and Apache Otava's for the same values in memory.

python benchmarks/detection_speed.py --series 10000 --nights 60 --otava PYTHON_THAT_HAS_OTAVA
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from nightbench.analysis.judge import Judge
from nightbench.config.loading import Config
from nightbench.experiments.judging import judge_run
from nightbench.store import Store
from nightbench.store.history import tracked_runs
from nightbench.store.index import new_connection
from nightbench.store.judged import load_anchors, recent_evidence

OTAVA = """
import sys, time, numpy
from otava.analysis import compute_change_points
rows = numpy.load(sys.argv[1]).tolist()
started = time.perf_counter()
for row in rows:
    compute_change_points(row)
print(time.perf_counter() - started)
"""


def made_up(series: int, nights: int) -> np.ndarray:
    """1% noise, 5% outliers, and a step three nights ago in one series of a hundred."""
    random = np.random.default_rng(0)
    logs = random.normal(0, 0.01, (series, nights))
    logs += (random.random(logs.shape) < 0.05) * random.exponential(0.2, logs.shape)
    logs[::100, -3:] += 0.2
    return np.exp(logs)


def store_nights(store: Store, values: np.ndarray, first: int) -> None:
    series = len(values)
    with new_connection() as connection:
        night, row = np.divmod(np.arange(values.size), series)
        connection.register("points", {"night": night + first, "row": row, "value": values.T.ravel()})
        query = """
            SELECT 'n' || night AS run_id, TIMESTAMPTZ '2020-01-01' + to_days(night::INTEGER) AS timestamp,
                'nightly' AS origin, 'suite' || row % 10 AS suite, 'case' || row AS benchmark, 'box' AS hardware,
                'latency' AS metric, value, 's' AS unit, 'lower' AS better
            FROM points
        """
        store.add_query(connection, query)


def in_memory(config: Config, store: Store) -> float:
    with store.connect() as connection:
        runs = tracked_runs(connection)
        evidence = recent_evidence(connection, runs, runs[-1])
        anchors = load_anchors(connection, None, evidence.history.series)
    started = time.perf_counter()
    Judge(evidence, config.detect, (), anchors).night(len(evidence.history.runs) - 1, lambda suspects: {})
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("--otava", metavar="PYTHON", help="an interpreter that has apache-otava")
    parser.add_argument("--otava-series", type=int, help="time Otava on this many series, and scale that up")
    arguments = parser.parse_args()
    values, last = made_up(arguments.series, arguments.nights), arguments.nights - 1
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIGHTBENCH_CACHE"] = f"{folder}/cache"
        config = Config(folder=Path(folder), store=f"{folder}/store")
        store = Store(config.store)
        store_nights(store, values[:, :last], 0)
        judge_run(config, store, f"n{last - 1}")
        store_nights(store, values[:, last:], last)
        started = time.perf_counter()
        judgement = judge_run(config, store, f"n{last}", lambda suspects: {})
        whole, ours = time.perf_counter() - started, in_memory(config, store)
        raised = sum(len(finding.changes) for finding in judgement.new)
        print(f"{len(values):,} series of {last + 1:,} nights; {raised} raised")
        print(f"nightbench: {ours:.2f} s in memory, {whole:.2f} s with indexing, loading and storing")
        if arguments.otava:
            sample = values[: arguments.otava_series]
            np.save(path := f"{folder}/values.npy", sample)
            theirs = float(subprocess.check_output([arguments.otava, "-c", OTAVA, path])) * len(values) / len(sample)
            print(
                f"Otava: {theirs:.1f} s (timed on {len(sample):,} series), {theirs / ours:.0f} times as long in memory"
            )


if __name__ == "__main__":
    main()
