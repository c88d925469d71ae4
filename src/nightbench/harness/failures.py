"""Turns an exception in measured code into a status and a reason."""

from __future__ import annotations

import re
import traceback

from nightbench.harness.api import Incorrect, Skip
from nightbench.harness.channel import Message

_OUT_OF_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|RESOURCE_EXHAUSTED|bad_alloc|ALLOC_FAILED", re.I)
_LONGEST_REASON = 1000


class SuiteError(Exception):
    """A mistake in a suite, with a message that is complete as it is."""


def failure(error: BaseException, suite_path: str) -> Message:
    for kind, status in ((Skip, "skipped"), (Incorrect, "incorrect"), (SuiteError, "failed")):
        if isinstance(error, kind):
            return {"status": status, "reason": str(error)[:_LONGEST_REASON] or kind.__name__}
    traceback.print_exception(error)
    reason = f"{type(error).__name__}: {error}".strip().removesuffix(":")[:_LONGEST_REASON]
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == suite_path]
    if isinstance(error, SyntaxError):
        reason = f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    elif lines:
        reason += f" ({suite_path}, line {lines[-1]})"
    if isinstance(error, ModuleNotFoundError):
        reason += ". Add its package to the environment's requirements."
    out_of_memory = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    return {"status": "oom" if out_of_memory else "failed", "reason": reason}
