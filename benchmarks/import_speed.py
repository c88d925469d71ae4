"""Times `nightbench import` of a large plain CSV against DuckDB's own copy of it to sorted Parquet.

The target is under 3 times that copy, plus the time that a one-row import takes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

MOST_TIMES_THE_COPY = 3


def write_history(path: Path, runs: int, series: int) -> None:
    duckdb.execute(f"""
        COPY (
            SELECT strftime(TIMESTAMP '2022-01-01 02:00:00' + INTERVAL (run) DAY, '%Y-%m-%dT%H:%M:%SZ') AS timestamp,
                'kernel_' || series // 20 || '/forward/' || (256 << series % 20) AS benchmark,
                round((1 + series % 97) * (1 + hash(run, series) % 10000 / 5e5), 6) AS value, 'ms' AS unit
            FROM range({runs}) AS runs(run), range({series}) AS all_series(series) ORDER BY run, series
        ) TO '{path}'
    """)


def copy_seconds(history: Path) -> float:
    with duckdb.connect() as connection:
        started = time.perf_counter()
        connection.execute(f"COPY (FROM '{history}' ORDER BY benchmark, timestamp) TO '{history}.parquet'")
        return time.perf_counter() - started


def command_seconds(home: Path, *arguments: str | Path) -> float:
    variables = os.environ | {"NIGHTBENCH_STORE": str(home / "store"), "NIGHTBENCH_CACHE": str(home / "cache")}
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "nightbench", *arguments], env=variables, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    query = "SELECT benchmark, arg_max(value, timestamp) FROM results GROUP BY ALL ORDER BY 1 LIMIT 5"
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        history, tiny = Path(scratch, "history.csv"), Path(scratch, "tiny.csv")
        write_history(history, options.runs, options.series)
        write_history(tiny, 1, 1)
        for repeat in range(options.repeats):
            home = Path(scratch, str(repeat))
            measured = {
                "DuckDB's copy": copy_seconds(history),
                "one-row import": command_seconds(home / "tiny", "import", tiny),
                "import": command_seconds(home, "import", history),
                "first query, which indexes": command_seconds(home, "sql", query),
                "later query": command_seconds(home, "sql", query),
                "import again": command_seconds(home, "import", history),
            }
            for name, seconds in measured.items():
                times.setdefault(name, []).append(seconds)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print(f"{options.runs * options.series:,} rows in {options.runs:,} runs, median of {options.repeats}")
    for name, seconds in medians.items():
        print(f"{name:28}{seconds:6.2f} s")
    ratio = (medians["import"] - medians["one-row import"]) / medians["DuckDB's copy"]
    print(f"Without start-up, the import takes {ratio:.2f} times the copy. The target is under {MOST_TIMES_THE_COPY}.")
    return int(ratio >= MOST_TIMES_THE_COPY)


if __name__ == "__main__":
    sys.exit(main())
