"""Tells a failure of the machine or the network from one of the benchmark, by what the tools say."""

import os
import re
import shutil
from pathlib import Path

from nightbench.paths import cache_folder
from nightbench.records import Result
from nightbench.runner.processes import Failure

_LEAST_ROOM = 1 << 20
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
# As uv and git put it.
_NETWORK = re.compile(
    r"Failed to (fetch|download(?! and build))|error sending request|Git operation failed"
    r"|git (fetch|ls-remote|submodule) of .* failed"
)


def lacked_disk(outcome: Result | Failure) -> bool:
    return outcome.status != "ok" and bool(_FULL_DISK.search(f"{outcome.reason}\n{outcome.log}"))


def full_folder() -> str | None:
    """A folder that measuring needs and that has no room, which git and others do not always say."""
    folders = (str(cache_folder()), os.environ.get("TMPDIR") or "/tmp")
    return next((one for one in folders if Path(one).exists() and shutil.disk_usage(one).free < _LEAST_ROOM), None)


def is_passing(failure: Failure) -> bool:
    """Whether a set-up might succeed later, or on another worker."""
    return lacked_disk(failure) or bool(_NETWORK.search(failure.reason))
