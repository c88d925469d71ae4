"""Releases real benchmarks from a git repository: unchanged candidates, and one with each kind of regression.

The target is that at least 19 of 20 unchanged candidates pass and none fails, and that each regression fails.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from nightbench.cli.prefect_settings import prepare_prefect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import commit, write

CONFIG = """
    [project]
    repo = "lib"
    [environments.main]
    [suites.work]
    source = "work.py"
    budget = 0.5
"""
SUITE = """
    import lib
    from nightbench import benchmark

    @benchmark
    def checksum():
        return lib.checksum

    @benchmark
    def compress():
        return lib.compress

    @benchmark
    def table():
        return lib.table
"""
LIBRARY = """
    import hashlib, os, zlib

    TEXT = b"".join(b"%d," % (n * n) for n in range(4000))

    def checksum():
        for _ in range(40):
            hashlib.sha256(TEXT).digest()

    def compress():
        return zlib.compress(TEXT)

    def table():
        return len([n * n for n in range(20000)])
"""
REGRESSIONS = {
    "15% more work": ("range(40)", "range(46)"),
    "20 MiB more memory": ("def table():", "def table(kept=[]):\n        kept or kept.append(b'x' * (20 << 20))"),
    "a crash": ("return zlib.compress(TEXT)", "os.abort()"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="unchanged candidates")
    parser.add_argument("--regressions", type=int, default=1, help="candidates with each regression")
    arguments = parser.parse_args()
    prepare_prefect(quiet=True)
    from nightbench.flows.release import release
    from nightbench.flows.server import prefect_server

    candidates = [("unchanged", LIBRARY)] * arguments.trials
    candidates += [(name, LIBRARY.replace(*edit)) for name, edit in REGRESSIONS.items()] * arguments.regressions
    verdicts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), prefect_server():
        os.environ |= {"NIGHTBENCH_STORE": f"{folder}/store", "NIGHTBENCH_CACHE": f"{folder}/cache"}
        for name in [name for name in os.environ if name.startswith("SLACK_")]:
            del os.environ[name]
        os.environ["NIGHTBENCH_CONFIG"] = str(write("nightbench.toml", CONFIG).absolute())
        write("work.py", SUITE)
        baseline = commit("lib", {"lib.py": LIBRARY})
        for number, (name, code) in enumerate(candidates):
            started = time.monotonic()
            outcome = release(commit("lib", {"lib.py": code}, f"Trial {number}"), baseline)
            verdicts[name, outcome["verdict"]] += 1
            print(f"{name}: {outcome['verdict']} in {time.monotonic() - started:.0f} s. {outcome['why']}", flush=True)
    passed = verdicts["unchanged", "pass"]
    caught = sum(verdicts[name, "fail"] for name in REGRESSIONS)
    print(f"{passed} of {arguments.trials} unchanged passed, and {verdicts['unchanged', 'fail']} failed.")
    print(f"{caught} of {len(candidates) - arguments.trials} regressions failed.")
    met = passed >= 0.95 * arguments.trials and not verdicts["unchanged", "fail"]
    sys.exit(not (met and caught == len(candidates) - arguments.trials))


if __name__ == "__main__":
    main()
