"""How to wait for a device, time it and read its memory. `Device` itself is the CPU."""

from __future__ import annotations

import gc
import os
import platform
from collections.abc import Callable
from importlib.util import find_spec
from itertools import repeat
from time import perf_counter
from typing import Any

from nightbench.harness import xla
from nightbench.harness.api import Skip
from nightbench.harness.channel import Message
from nightbench.harness.failures import SuiteError
from nightbench.harness.nvml import Monitor
from nightbench.harness.processor import processor
from nightbench.harness.resident import ResidentMemory
from nightbench.records import PEAK_MEMORY, PEAK_RESERVED_MEMORY, Metric

Work = Callable[[], object]


class Device:
    torch_name = "cpu"

    def __init__(self, resident: ResidentMemory | None = None) -> None:
        self.resident = resident or ResidentMemory()
        self.resident.keep_freed_memory()

    @staticmethod
    def obstacle() -> str | None:
        """Why this environment cannot use the device."""
        return None

    @staticmethod
    def identify() -> Message:
        return {"hardware": processor(), "driver": f"{platform.system()} {platform.release()}"}

    def wait(self) -> None:
        """Return once all work that was started has been done."""

    def rehearse(self, work: Work, reset: Work) -> None:
        """Learn what is needed from untimed calls, after the first."""

    def can_time_one_call(self, work: Work, reset: Work) -> bool:
        """Whether `time_call` is exact for this work, without batching."""
        return False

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
        return _peaks(*self.resident.peaks(work))


class Cuda(Device):
    torch_name = "cuda"
    _FLUSH_BYTES = 256 << 20  # twice the largest L2 cache
    _IDLE_WAIT_SECONDS = 50e-6  # waiting for an idle GPU takes about a fifth of this

    def __init__(self) -> None:
        import torch

        self._torch: Any = torch
        self._flush_buffer: Any = None
        self._monitor = Monitor()

    @staticmethod
    def obstacle() -> str | None:
        if not find_spec("torch"):
            return "torch is not installed"
        import torch

        if not torch.backends.cuda.is_built():
            return f"torch {torch.__version__} was built without CUDA"
        try:
            torch.cuda.init()
        except RuntimeError as error:
            # Not an obstacle, or the suite would move to the CPU and a release could pass without its GPU.
            raise SuiteError(
                f"torch {torch.__version__} cannot use this machine's GPU. Update the driver, take a torch that suits "
                f'it (UV_TORCH_BACKEND=auto), or give the suite device = "cpu". It says: {error}'
            ) from None
        return None

    @staticmethod
    def identify() -> Message:
        import torch

        return {"hardware": torch.cuda.get_device_name(), "driver": f"CUDA {torch.version.cuda}"}

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def can_time_one_call(self, work: Work, reset: Work) -> bool:
        """Events see the current stream only, so not if the work goes on elsewhere after that has ended."""
        for _ in range(5):  # one quick wait settles it, since noise can only make it longer
            reset()
            self.wait()
            work()
            self._torch.cuda.current_stream().synchronize()
            start = perf_counter()
            self.wait()
            if perf_counter() - start < self._IDLE_WAIT_SECONDS:
                return True
        return False

    def time_call(self, work: Work) -> float:
        torch = self._torch
        if self._flush_buffer is None:
            self._flush_buffer = torch.empty(self._FLUSH_BYTES, dtype=torch.int8, device="cuda")
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.wait()
        # The flush also keeps the GPU busy for 0.1 ms or more, which hides that much of the launch.
        self._flush_buffer.zero_()
        start.record()
        work()
        end.record()
        self.wait()
        return float(start.elapsed_time(end)) / 1000

    def observe(self) -> None:
        self._monitor.observe()

    def conditions(self) -> tuple[Message, str | None]:
        self.wait()
        seen, disturbed = self._monitor.conditions()
        return {"gpu": seen}, disturbed

    def memory(self, work: Work) -> list[Metric]:
        cuda = self._torch.cuda
        self._flush_buffer = None
        gc.collect()
        cuda.empty_cache()  # what autotuning and the flush had reserved is not the step's
        # A CUDA graph replays into a pool of its own without asking the allocator, so all of that pool counts.
        segments = cuda.memory_snapshot() if cuda.get_allocator_backend() == "native" else []
        in_graphs = sum(one["total_size"] - one["allocated_size"] for one in segments if any(one["segment_pool_id"]))
        cuda.reset_peak_memory_stats()
        work()
        if not (reserved := cuda.max_memory_reserved()):
            return []  # the step does not allocate through torch, so its memory is unknown
        return _peaks(min(cuda.max_memory_allocated() + in_graphs, reserved), reserved)


class XlaOnHost(Device):
    """Lazy tensors do nothing until they are flushed, and then only if the output is still alive."""

    def __init__(self, resident: ResidentMemory | None = None) -> None:
        super().__init__(resident)
        self._xla = xla.load()

    def wait(self) -> None:
        self._xla.sync()
        self._xla.core.xla_model.wait_device_ops()  # sync(wait=True) returns before the work is done

    def rehearse(self, work: Work, reset: Work) -> None:
        reset()
        self.wait()
        traced, started = xla.activity()
        self.time(work, 1)
        now_traced, now_started = xla.activity()
        if now_traced > traced and now_started == started:
            raise SuiteError("XLA ran nothing, because the step drops what it computes. Have it return its result.")

    def time(self, work: Work, calls: int) -> float:
        def flushed() -> object:
            output = work()
            self._xla.sync()
            return output

        return super().time(flushed, calls)

    def conditions(self) -> tuple[Message, str | None]:
        return {"pjrt_device": self._xla.runtime.device_type(), "fallback_ops": xla.fallback_ops()}, None


class Tpu(XlaOnHost):
    torch_name = "xla"

    def __init__(self) -> None:
        os.environ["PJRT_DEVICE"] = "TPU"  # whatever the suite's `env` says: the record will name a TPU
        super().__init__()

    @staticmethod
    def obstacle() -> str | None:
        missing = "torch_xla" if not find_spec("torch_xla") else None if xla.libtpu() else "libtpu"
        return missing and f"{missing} is not installed. The built-in environment 'tpu' has it"

    @staticmethod
    def identify() -> Message:
        return {"hardware": Tpu()._xla.core.xla_model.xla_device_kind(), "driver": xla.libtpu()}

    def rehearse(self, work: Work, reset: Work) -> None:
        """The runtime cannot reset its peak. So it is read before any batch, whose queued calls each hold outputs."""
        for _ in range(2):  # an optimizer's graph has settled by the third call
            super().rehearse(work, reset)
        self._peak = self._xla.core.xla_model.get_memory_info(self._xla.device())["peak_bytes_used"]

    def memory(self, work: Work) -> list[Metric]:
        return _peaks(self._peak, None)


DEVICES: dict[str, type[Device]] = {"cpu": Device, "cuda": Cuda, "tpu": Tpu}


def refine(device: Device) -> Device:
    """The device to time with, now that it shows whether the benchmark uses XLA."""
    if isinstance(device, XlaOnHost) or not xla.is_running():
        return device
    if isinstance(device, Cuda):
        raise Skip('torch_xla would run on the CPU, and the record would name the GPU. Set device = "cpu".')
    return XlaOnHost(device.resident)


def _peaks(allocated: int | None, reserved: int | None) -> list[Metric]:
    peaks = {PEAK_MEMORY: allocated, PEAK_RESERVED_MEMORY: reserved}
    return [Metric(name, size, "B") for name, size in peaks.items() if size is not None]
