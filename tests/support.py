"""Helpers that several test modules share."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
NIGHTBENCH = [sys.executable, "-m", "nightbench"]


def nightbench(*arguments, code=0, timeout=300, **options):
    """Run the real command, and check its exit code."""
    command = [*NIGHTBENCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == code, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert code != 2 or "Traceback" not in done.stderr, done.stderr
    return done


def sql(query):
    return json.loads(nightbench("sql", query, "--format", "json").stdout)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
