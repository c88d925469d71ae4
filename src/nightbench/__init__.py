"""Nightly benchmarks and release gates for PyTorch projects."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nightbench.harness.api import Incorrect, Skip, Step, benchmark
from nightbench.harness.checking import assert_matches
from nightbench.records import Metric

if TYPE_CHECKING:
    from nightbench.store.frames import query as query
    from nightbench.store.frames import results as results

__all__ = ["Incorrect", "Metric", "Skip", "Step", "assert_matches", "benchmark"]


def __getattr__(name: str) -> Any:
    # Loaded late, because measured environments have neither DuckDB nor pandas.
    if name in ("query", "results"):
        return getattr(import_module("nightbench.store.frames"), name)
    raise AttributeError(f"module 'nightbench' has no attribute '{name}'")
