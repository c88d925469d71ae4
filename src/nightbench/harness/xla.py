"""All that the harness knows of torch_xla."""

from __future__ import annotations

import ctypes
import os
import shlex
import sys
import sysconfig
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from nightbench.records import Metric

_DEVICE_WORK = (
    "ExecuteTime",
    "EagerOpExecuteTime",
    "ExecuteReplicatedTime",
    "TransferToDeviceTime",
    "TransferFromDeviceTime",
)


def load() -> Any:
    """Import torch_xla. That starts neither its runtime nor a thread."""
    if "torch_xla" not in sys.modules:
        # It links to libpython, which a statically linked interpreter has not loaded and the loader cannot find.
        with suppress(OSError):
            ctypes.CDLL(str(Path(sys.base_prefix, "lib", sysconfig.get_config_var("INSTSONAME") or "")))
    import torch_xla
    import torch_xla.core.xla_model
    import torch_xla.debug.metrics

    return torch_xla


def is_running() -> bool:
    return "torch_xla" in sys.modules and bool(sys.modules["torch_xla"]._XLAC._xla_runtime_is_initialized())


def flush() -> None:
    """Start the work that lazy tensors have recorded, if there are any."""
    if is_running():
        load().sync()


def add_flags(flags: str) -> None:
    """Set flags for this process, before the runtime starts.

    libtpu has flags of its own, on which XLA would abort. Not all of them say "tpu".
    """
    on_tpu = os.environ.get("PJRT_DEVICE") == "TPU"
    for flag in shlex.split(flags):
        for_libtpu = not flag.startswith("--xla_dump_") if on_tpu else flag.startswith("--xla_tpu_")
        variable = "LIBTPU_INIT_ARGS" if for_libtpu else "XLA_FLAGS"
        os.environ[variable] = f"{os.environ.get(variable, '')} {flag}".strip()


def compilations() -> tuple[int, float]:
    """How many graphs have been compiled, and in how many seconds."""
    data = is_running() and load().debug.metrics.metric_data("CompileTime")
    return (data[0], data[1] / 1e9) if data else (0, 0.0)


def activity() -> tuple[int, int]:
    """How many lazy tensors have been made, and how many graphs and transfers the device has been given."""
    counts = load().debug.metrics
    started = sum(data[0] for name in _DEVICE_WORK if (data := counts.metric_data(name)))
    return counts.counter_value("CreateXlaTensor") or 0, started


def libtpu() -> str | None:
    """The installed libtpu, or else the file that the machine names."""
    for package in ("libtpu", "libtpu-nightly"):
        with suppress(PackageNotFoundError):
            return f"{package} {version(package)}"
    return os.environ.get("TPU_LIBRARY_PATH")


def fallback_ops() -> list[str]:
    """The operators that XLA lacks, and ran on the host instead."""
    return sorted(load().debug.metrics.executed_fallback_ops())


def metrics() -> list[Metric]:
    count, seconds = compilations()
    return [
        Metric("xla_compile_time", seconds, "s"),
        Metric("compile_count", count, "count"),
        Metric("fallback_ops", len(fallback_ops()), "count"),
    ]
