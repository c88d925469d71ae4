"""As much of torch as the harness and its probes use on a GPU. It runs their logic, and proves nothing of CUDA.

A stream is the moment at which its queued work will end. Launching moves that moment, and waiting sleeps until it.
"""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

__version__ = "simulated"
int8 = None
version = SimpleNamespace(cuda="13.0")
backends = SimpleNamespace(cuda=SimpleNamespace(is_built=lambda: True))
memory = SimpleNamespace(allocated=0, peak=0, pool=0, capturing=False)


class Stream:
    def __init__(self):
        self.end = 0
        streams.append(self)

    def launch(self, seconds):
        self.end = max(self.end, time.monotonic()) + seconds
        return self.end

    def synchronize(self):
        if (left := self.end - time.monotonic()) > 0:
            time.sleep(left)


streams = []
current = [Stream()]


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.moment = current[-1].launch(1e-6)

    def elapsed_time(self, end):
        assert end.moment <= time.monotonic() + 1e-6, "the event has not happened yet"
        return (end.moment - self.moment) * 1000


class Tensor:
    def __init__(self, size, seconds=0):
        current[-1].launch(seconds)
        self.size = 0 if memory.capturing else size
        memory.pool += size - self.size
        memory.allocated += self.size
        memory.peak = max(memory.peak, memory.allocated)

    def __del__(self):
        memory.allocated -= self.size

    def __matmul__(self, other):
        return Tensor(self.size, 0.01)

    def __add__(self, other):
        return Tensor(self.viewed)

    def __float__(self):
        current[-1].synchronize()
        return 1.0

    def to(self, device):
        return self

    def sum(self):
        return Tensor(4)

    def zero_(self):
        current[-1].launch(0.0001)

    def expand(self, count):
        self.viewed = 4 * count
        return self


def full(shape, value):
    return Tensor(4 * shape[0] * shape[1])


def ones(count):
    return Tensor(4 * count)


def empty(count, dtype, device):
    return Tensor(count)


def manual_seed(seed):
    pass


def get_num_threads():
    return 1


class cuda:
    Stream, Event = Stream, Event
    is_available = staticmethod(lambda: True)
    get_device_name = staticmethod(lambda: "Simulated GPU")
    get_allocator_backend = staticmethod(lambda: "native")
    current_stream = staticmethod(lambda: current[-1])
    empty_cache = staticmethod(lambda: None)
    CUDAGraph = staticmethod(lambda: SimpleNamespace(replay=lambda: None))
    max_memory_allocated = staticmethod(lambda: memory.peak)
    max_memory_reserved = staticmethod(lambda: memory.peak + memory.pool)

    def init():
        if Path("old driver").exists():
            raise RuntimeError("The NVIDIA driver on your system is too old")
        assert os.environ["CUDA_VISIBLE_DEVICES"].startswith("GPU-")

    def synchronize():
        for stream in streams:
            stream.synchronize()

    def _sleep(cycles):
        current[-1].launch(cycles / 2e9)
        Path("busy").touch()  # for pynvml

    def memory_snapshot():
        return [{"segment_pool_id": (0, 1), "total_size": memory.pool, "allocated_size": 0}]

    def reset_peak_memory_stats():
        memory.peak = memory.allocated

    @contextmanager
    def stream(stream):
        current.append(stream)
        yield
        current.pop()

    @contextmanager
    def graph(graph):
        memory.capturing = True
        yield
        memory.capturing = False
