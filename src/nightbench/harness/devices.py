"""How to wait for a device, time it and read its memory. `Device` itself is the CPU."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Callable
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from time import perf_counter
from typing import Any

from nightbench.harness.channel import Message
from nightbench.harness.resident import ResidentMemory
from nightbench.records import PEAK_MEMORY, PEAK_RESERVED_MEMORY, Metric

Work = Callable[[], object]


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def processor() -> str:
    """The model and the number of usable cores. Clock rates and host names would change the key on a reboot."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2] for line in lines if line.startswith("model name")), platform.machine())
    cores = len(usable_cores())
    return f"{' '.join(model.split())} ({cores} core{'s' * (cores > 1)})"


class Device:
    torch_name = "cpu"
    times_each_call = False  # whether `time_call` is exact without batching

    def __init__(self) -> None:
        self._resident = ResidentMemory()

    @staticmethod
    def obstacle() -> str | None:
        """Why this environment cannot use the device."""
        return None

    @staticmethod
    def identify() -> Message:
        return {"hardware": processor(), "driver": f"{platform.system()} {platform.release()}"}

    def wait(self) -> None:
        """Return once all work that was started has been done."""

    def time(self, work: Work, calls: int) -> float:
        """Mean seconds for a call, from an idle device to an idle device."""
        self.wait()
        start = perf_counter()
        for _ in repeat(None, calls):
            work()
        self.wait()
        return (perf_counter() - start) / calls

    def time_call(self, work: Work) -> float:
        return self.time(work, 1)

    def observe(self) -> None:
        """Take note of the device's state, right after some samples."""

    def conditions(self) -> tuple[Message, str | None]:
        """What was observed, to store with the case, and how that disturbed the measurement if it did."""
        return {}, None

    def memory(self, work: Work) -> list[Metric]:
        """This process's peaks during one more call."""
        return _peaks(*self._resident.peaks(work))


class Cuda(Device):
    torch_name = "cuda"
    times_each_call = True
    _FLUSH_BYTES = 256 << 20  # several times the largest L2 cache

    def __init__(self) -> None:
        import torch

        self._torch: Any = torch
        self._flush_buffer: Any = None

    @staticmethod
    def obstacle() -> str | None:
        if not find_spec("torch"):
            return "torch is not installed"
        import torch

        try:
            torch.cuda.init()
        except (AssertionError, RuntimeError) as error:
            return f"torch {torch.__version__} cannot use CUDA: {error}"
        return None

    @staticmethod
    def identify() -> Message:
        import torch

        return {"hardware": torch.cuda.get_device_name(), "driver": f"CUDA {torch.version.cuda}"}

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def time_call(self, work: Work) -> float:
        torch = self._torch
        if self._flush_buffer is None:
            self._flush_buffer = torch.empty(self._FLUSH_BYTES, dtype=torch.int8, device="cuda")
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.wait()
        # The flush also keeps the GPU busy while the host launches the work, which hides the launch.
        self._flush_buffer.zero_()
        start.record()
        work()
        end.record()
        self.wait()
        return float(start.elapsed_time(end)) / 1000

    def memory(self, work: Work) -> list[Metric]:
        cuda = self._torch.cuda
        self._flush_buffer = None
        cuda.empty_cache()  # what autotuning and the flush had reserved is not the step's
        cuda.reset_peak_memory_stats()
        work()
        return _peaks(cuda.max_memory_allocated(), cuda.max_memory_reserved())


class XlaOnHost(Device):
    """Lazy tensors do nothing until they are flushed, and then only if the output is still alive."""

    def wait(self) -> None:
        import torch_xla
        from torch_xla.core import xla_model

        torch_xla.sync()
        xla_model.wait_device_ops()

    def time(self, work: Work, calls: int) -> float:
        import torch_xla

        def flushed() -> object:
            output = work()
            torch_xla.sync()
            return output

        return super().time(flushed, calls)


class Tpu(XlaOnHost):
    torch_name = "xla"

    @staticmethod
    def obstacle() -> str | None:
        if not find_spec("torch_xla"):
            return "torch_xla is not installed"
        os.environ["PJRT_DEVICE"] = "TPU"
        return None if find_spec("libtpu") else "libtpu is not installed; require torch_xla[tpu]"

    @staticmethod
    def identify() -> Message:
        from torch_xla.core import xla_model

        libtpu = __import__("libtpu")
        return {"hardware": xla_model.xla_device_kind(), "driver": f"libtpu {getattr(libtpu, '__version__', '')}"}

    def __init__(self) -> None:
        os.environ["PJRT_DEVICE"] = "TPU"

    def memory(self, work: Work) -> list[Metric]:
        from torch_xla.core import xla_model

        return _peaks(xla_model.get_memory_info()["peak_bytes_used"], None)


DEVICES: dict[str, type[Device]] = {"cpu": Device, "cuda": Cuda, "tpu": Tpu}


def refine(device: Device) -> Device:
    """The device to time with, now that set-up is done: a benchmark on a CPU or GPU worker may have started XLA."""
    xla = sys.modules.get("torch_xla")
    if isinstance(device, XlaOnHost) or not (xla and xla._XLAC._xla_runtime_is_initialized()):
        return device
    lazy = XlaOnHost()
    lazy._resident = getattr(device, "_resident", lazy._resident)
    return lazy


def _peaks(allocated: int | None, reserved: int | None) -> list[Metric]:
    peaks = {PEAK_MEMORY: allocated, PEAK_RESERVED_MEMORY: reserved}
    return [Metric(name, size, "B") for name, size in peaks.items() if size is not None]
