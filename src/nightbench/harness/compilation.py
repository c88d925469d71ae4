"""Compilers' caches and counters. Nothing here imports a compiler that the benchmark did not."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from nightbench.harness import xla


def use_cache(folder: str) -> None:
    """Point the caches of compiled code at one folder, whose state the supervisor knows."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"


def shared_caches() -> set[Path]:
    """Inductor's precompiled headers. It keeps them outside its cache, and makes them during a first compile."""
    return set(Path(tempfile.gettempdir()).glob("torchinductor_*/precompiled_headers/*.gch"))


def count() -> int:
    """Rises whenever Dynamo, XLA or Triton compiles."""
    total, _ = xla.compilations()
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        total += dynamo.counters["stats"]["unique_graphs"]
    if "triton" in sys.modules and (kernels := Path(os.environ["TRITON_CACHE_DIR"])).is_dir():
        total += sum(1 for _ in kernels.iterdir())
    return total
