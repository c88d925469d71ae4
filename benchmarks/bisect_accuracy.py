"""How often `nightbench bisect` names a 10% slowdown that is planted among 32 commits.

python benchmarks/bisect_accuracy.py [--trials 20] [--first-seed 0]
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from playground import commit, nightbench_json, write

LIBRARY = """
import zlib
DATA = bytes(range(256)) * 200  # revision {revision}
def step():
    for _ in range({repeats}):
        zlib.compress(DATA)
"""


def trial(folder, seed):
    culprit = random.Random(seed).randrange(1, 32)
    sources = [LIBRARY.format(revision=(seed, at), repeats=10 + (at >= culprit)) for at in range(32)]
    commits = [commit(folder / "repo", {"lib.py": source}) for source in sources]
    write(folder / "suite.py", "import lib\nfrom nightbench import benchmark\n@benchmark\ndef step(): return lib.step")
    write(folder / "nightbench.toml", 'project.repo = "repo"\nenvironments.main = {}\nsuites.s.source = "suite.py"')
    started = time.monotonic()
    named = [one.get("commit") for one in nightbench_json(folder, "bisect", commits[0], commits[-1])["culprits"]]
    print(
        f"seed {seed}: planted {culprit}, named {list(map(commits.index, named))}, {time.monotonic() - started:.0f} s"
    )
    return named == [commits[culprit]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    right = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.trials):
        with tempfile.TemporaryDirectory() as scratch:
            right += trial(Path(scratch), seed)
    print(f"{right} of {arguments.trials} named the planted commit and no other")
