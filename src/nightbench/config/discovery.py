"""Finds and parses nightbench.toml. It avoids pydantic, so that commands that only read start quickly."""

import os
import tomllib
from pathlib import Path
from typing import Any

from nightbench.errors import InputError, suggest

FILE_NAME = "nightbench.toml"
DEFAULT_STORE = ".nightbench"
MAX_BYTES = 1 << 20
MAX_DEPTH = 32
TOP_LEVEL_KEYS = (
    "store",
    "keep_environments",
    "project",
    "environments",
    "suites",
    "detect",
    "compare",
    "gate",
    "slack",
    "fleet",
    "report",
)


def find_file() -> Path | None:
    """The file that NIGHTBENCH_CONFIG names, or else the nearest one in this folder or above it."""
    if named := os.environ.get("NIGHTBENCH_CONFIG"):
        return Path(named).absolute()
    here = Path.cwd()
    return next((path for folder in (here, *here.parents) if (path := folder / FILE_NAME).is_file()), None)


def read_file(path: Path) -> dict[str, Any]:
    too_deep = f"{path} nests its values too deeply. The limit is {MAX_DEPTH} levels."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 MiB, the limit for a configuration.")
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        fix = 'Text needs straight quotes ("main"), booleans are true or false, and a key is given once.'
        raise InputError(f"{path} is not valid TOML: {error}. {fix}") from None
    if not _fits(settings, MAX_DEPTH):
        raise InputError(too_deep)
    for key in settings:
        if key not in TOP_LEVEL_KEYS:
            raise InputError(f"{path}: {key}: unknown key. {suggest(key, TOP_LEVEL_KEYS)}")
    return settings


def _fits(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    return levels > 0 and all(_fits(one, levels - 1) for one in (value.values() if isinstance(value, dict) else value))


def locate(location: str, folder: Path) -> str:
    """A URL as it is, and a path as seen from the folder."""
    if "://" in location or (":" in location.partition("/")[0] and "@" in location):
        return location
    return os.path.normpath(folder / os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)


def store_location(setting: object, folder: Path) -> str:
    if override := os.environ.get("NIGHTBENCH_STORE"):
        return locate(override, Path.cwd())
    if not isinstance(setting, str) or not setting:
        raise InputError(f'{folder / FILE_NAME}: store: give a folder or a URL, such as "{DEFAULT_STORE}".')
    return locate(setting, folder)


def default_store() -> str:
    path = find_file()
    setting = read_file(path).get("store", DEFAULT_STORE) if path else DEFAULT_STORE
    return store_location(setting, path.parent if path else Path.cwd())
