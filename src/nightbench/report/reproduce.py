"""The command that measures a stored result again."""

import shlex

from nightbench.records import SETUP, Case


def reproduce_command(case: Case, run_id: str | None = None) -> str:
    """With a run, in that run's environment and at its commit. Without, in today's."""
    words = ["nightbench", "run", case.suite]
    words += ["-k", case.name] if case.benchmark != SETUP else []
    return shlex.join(words + (["--from-run", run_id] if run_id else []))
