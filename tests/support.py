"""Helpers that several test modules share."""

import contextlib
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from unittest import mock

import pytest

from nightbench.cli.sql import sql as sql_command
from nightbench.config.loading import load_config
from nightbench.paths import cache_folder
from nightbench.runner.environments import Environments
from nightbench.runner.processes import Failure

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
USER_CACHE = cache_folder()
NIGHTBENCH = [sys.executable, "-m", "nightbench"]


def nightbench(*arguments, code=0, timeout=300, **options):
    """Run the real command, and check its exit code."""
    command = [*NIGHTBENCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == code, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert code != 2 or "Traceback" not in done.stderr, done.stderr
    return done


def sql(query):
    """The rows that `nightbench sql --format json` prints, without the cost of a process."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        sql_command(query, "json")
    return json.loads(printed.getvalue())


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def examples(page, *languages):
    """A page's blocks of code."""
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.S | re.M)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


@functools.cache
def built_in_python(name="torch"):
    """The interpreter of a built-in environment. It takes minutes to download, so it lives in the user's cache."""
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NIGHTBENCH_CACHE=str(USER_CACHE)):
        environments = Environments(load_config(write(Path(empty, "nightbench.toml"), "")))
        try:
            lock = environments.resolve(name, None)
        except Failure as failure:
            if failure.status == "skipped":
                pytest.skip(failure.reason)
            raise
        with environments.built(lock) as environment:
            return str(environment.python)


def git(folder, *arguments):
    identity = ["-c", "user.name=nightbench tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=0"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(repo, files, message="Change"):
    """Commit these files to a repository that installs without any index, as the package `lib`."""
    repo = Path(repo)
    if not (repo / ".git").exists():
        write(repo / "pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]')
        shutil.copy(ROOT / "tests" / "tiny_wheels.py", repo / "backend.py")
        git(repo, "init", "--quiet", "--initial-branch=main")
    for name, text in files.items():
        write(repo / name, text)
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(repo, "rev-parse", "HEAD")
