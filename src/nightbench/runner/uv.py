"""Calls of uv. Each holds the CPU, so that nothing is built beside a measurement."""

import re
from pathlib import Path

from uv import find_uv_bin

from nightbench.paths import cache_folder
from nightbench.runner import machine, variables
from nightbench.runner.processes import Failure, Process

_BUILD_SECONDS = 4 * 3600  # enough to compile PyTorch itself
_LONGEST_REASON = 1500
_PROGRESS = re.compile(r"^\s*(Download(ing|ed)|Using (CPython|Python)|Resolved|Building|Built) .*\n?", re.M)


def own_cache() -> Path | None:
    """uv's cache of wheels, unless the user has named one, which is then theirs to prune."""
    return None if "UV_CACHE_DIR" in variables.for_building() else cache_folder("uv")


def uv(doing: str, *arguments: str | Path, settings: dict[str, str] | None = None) -> None:
    """Run uv, or raise Failure with its reason."""
    environment = {"UV_CACHE_DIR": str(cache_folder("uv")), "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    environment |= variables.for_building() | (settings or {})
    secrets = [value for name, value in (settings or {}).items() if not name.startswith("UV_")]
    with machine.hold(machine.CPU) as locks, Process(_BUILD_SECONDS, secrets) as process:
        # uv obeys the uv.toml or pyproject.toml of any folder above its own, and the cache may lie in a project.
        if process.spawn([find_uv_bin(), *arguments], environment, Path("/"), locks=locks).wait():
            said = _PROGRESS.sub("", process.log()).strip()
            raise Failure("failed", f"{doing} failed: {' '.join(said.split())[-_LONGEST_REASON:]}", process.log())
