"""Where nightbench keeps what it can rebuild."""

import hashlib
import os
from pathlib import Path


def cache_folder(*parts: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nightbench")
    folder = Path(os.environ.get("NIGHTBENCH_CACHE") or default).absolute().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    """A short, stable name for these values."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]
