"""A throwaway project for the benchmarks that plant a change in a git repository."""

import json
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import commit, write

__all__ = ["commit", "nightbench_json", "write"]


def nightbench_json(folder, *arguments):
    command = [sys.executable, "-m", "nightbench", *arguments, "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)
