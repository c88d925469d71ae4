"""Gates each run of a real history against the one before.

The history is a CSV with the columns timestamp, benchmark and value. Its runs are of different commits, so a `fail`
may be a real change: the output names the series. A slowdown of 20% is then planted in steady series, one at a time.
"""

import argparse
import csv
import os
import random
import statistics
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nightbench.config.loading import Config, load_config
from nightbench.experiments.gating import gate_runs
from nightbench.records import Case, Metric, Result, Run
from nightbench.store import Store

STEADY = 0.01  # the standard deviation over the whole history, as a share of the mean
START = datetime(2020, 1, 1, tzinfo=UTC)


def add(store: Store, name: str, day: int, values: dict[str, float], label: str | None = None) -> None:
    results = [
        Result(case=Case("history", benchmark), hardware="", status="ok", metrics=[Metric("latency", value, "s")])
        for benchmark, value in values.items()
    ]
    store.add(Run(id=name, timestamp=START + timedelta(day), origin="import", label=label), *results)


def replay(config: Config, folder: Path, history: Path, planted: int) -> None:
    by_time: dict[str, dict[str, float]] = {}
    with history.open() as file:
        for row in csv.DictReader(file):
            by_time.setdefault(row["timestamp"], {})[row["benchmark"]] = float(row["value"])
    times = sorted(by_time)
    nights = [by_time[moment] for moment in times]
    growing, totals = Store(folder / "growing"), Counter[tuple[str, str]]()
    add(growing, "0", 0, nights[0])
    for day in range(1, len(nights)):
        alone = Store(folder / f"pair{day}")
        for store, days in ((alone, [day - 1, day]), (growing, [day])):
            for one in days:
                add(store, str(one), one, nights[one])
        common = nights[day].keys() & nights[day - 1].keys()
        moved = statistics.fmean(abs(nights[day][name] / nights[day - 1][name] - 1) > 0.07 for name in common)
        line = f"{times[day]} {moved:4.0%} moved by over 7%."
        for name, store in (("alone", alone), ("with history", growing)):
            verdict = gate_runs(config, store, str(day), str(day - 1))
            totals[name, verdict.verdict] += 1
            line += f" {name}: {verdict.verdict}" + (f" ({verdict.why})" if verdict.verdict == "fail" else ".")
        print(line)
    print(*(f"{name}: {count} {answer}" for (name, answer), count in sorted(totals.items())), sep="\n")
    columns = {
        name: [night[name] for night in nights if name in night] for name in nights[-1].keys() & nights[-2].keys()
    }
    steady = sorted(name for name, one in columns.items() if statistics.stdev(one) < STEADY * statistics.fmean(one))
    caught, last = 0, len(nights) - 1
    chosen = random.Random(0).sample(steady, min(planted, len(steady)))
    for number, name in enumerate(chosen):
        add(growing, f"planted{number}", last, nights[-1] | {name: nights[-1][name] * 1.2}, "planted")
        blockers = gate_runs(config, growing, f"planted{number}", str(last - 1)).blockers
        caught += any((check.state, check.benchmark) == ("worse", name) for check in blockers)
    print(f"A planted 20% failed in {caught} of {len(chosen)} series, out of {len(steady)} steady ones.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", type=Path)
    parser.add_argument("--planted", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nightbench.toml").touch()
        os.environ |= {"NIGHTBENCH_CACHE": f"{name}/cache", "NIGHTBENCH_CONFIG": f"{name}/nightbench.toml"}
        replay(load_config(), folder, arguments.history, arguments.planted)


if __name__ == "__main__":
    main()
