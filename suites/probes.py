"""Work whose time or memory is known without the harness. `nightbench selftest` measures it, and compares.

`options["target"]` is "cpu", which needs no library, "cuda", or "xla", on a TPU or on the CPU.
runner/proofs.py sets the numeric parameters.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from statistics import median
from typing import Any

from nightbench import Metric, Skip, Step, benchmark
from nightbench.harness import xla
from nightbench.harness.nvml import Monitor

Options = Mapping[str, Any]
_SHORTEST_UNIT = 0.008  # seconds, beside which a launch or a copy hardly counts
_SIDES = {"cpu": 512, "cuda": 2048, "xla": 8192}  # so that a product takes far longer to compute than to start


def preload(options: Options) -> None:
    if options["target"] == "xla":
        if not find_spec("torch_xla"):
            raise Skip("torch_xla is not installed")
        xla.load()
    elif options["target"] == "cuda":
        import_module("torch").cuda.is_available()  # as libraries do on import: the cases are forked after NVML's start


def products(device: str, options: Options) -> Callable[[int], Any]:
    """A function that starts so many equal pieces of work, and gives a result that float() brings to the host."""
    if options["target"] == "cpu":
        return lambda count: sum(sum(range(50_000)) for _ in range(count))
    import torch

    side = _SIDES[device]
    mean = torch.full((side, side), 1 / side).to(options["target"])

    def start(count: int) -> Any:
        product = mean
        for _ in range(count):
            product = product @ mean
        return product.sum()

    return start


def against_wall_clock(device: str, start: Callable[[int], Any], times: int, run: Callable[[int], object]) -> Step:
    """`run` does `times` units of work. Between its samples, a wall clock times single units, ending on the host.

    Taking turns keeps the two comparable on a machine whose speed varies.
    """

    def wall_clock(count: int, repeats: int) -> float:
        began = time.monotonic()
        for _ in range(repeats):
            float(start(count))
        return (time.monotonic() - began) / repeats

    unit = 1
    while min(wall_clock(unit, 1) for _ in range(3)) < _SHORTEST_UNIT:
        unit *= 2

    def step() -> object:
        if device != "cpu":
            return run(unit * times)
        # Each hand-over between XLA's threads can wait milliseconds for a core, so both sides must make as many.
        for _ in range(times - 1):
            float(start(unit))
        return run(unit)

    seen: list[float] = []
    return Step(
        step,
        reset=lambda: seen.append(wall_clock(unit, times)),
        metrics=lambda _: [Metric("wall_clock", median(seen), "s", samples=seen)],
    )


def work(device: str, options: Options, times: int, way: str) -> Step:
    start = products(device, options)
    kept: list[object] = []

    def keep(count: int) -> None:
        kept[:] = [start(count)]

    def drop(count: int) -> None:
        start(count)

    def on_side_stream(count: int) -> object:
        with cuda.stream(stream):
            return start(count)

    if way == "side stream":
        cuda = import_module("torch").cuda
        stream = cuda.Stream()
    runs = {"returned": start, "kept": keep, "dropped": drop, "side stream": on_side_stream}
    return against_wall_clock(device, start, times, runs[way])


_WORK = {"times": 1, "way": ["returned", "kept", "dropped", "side stream"]}
WORK = [
    benchmark(name="work", params=_WORK, preload=preload)(work),
    benchmark(name="micro", params=_WORK, preload=preload, micro=True)(work),
]


@benchmark(params={"seconds": 0}, preload=preload)
def spin(seconds: float) -> Callable[[], None]:
    def run() -> None:
        end = time.time() + seconds
        while time.time() < end:
            pass

    return run


@benchmark(params={"cycles": 0}, preload=preload, micro=True)
def spin_on_gpu(cycles: int) -> Callable[[], None]:
    import torch

    return lambda: torch.cuda._sleep(cycles)


@benchmark(preload=preload)
def power(device: str, options: Options) -> Step:
    start = products(device, options)

    def run() -> float:
        return float(start(8))

    def watts(latency: float) -> list[Metric]:
        joules = Monitor().joules(run)
        return [Metric("power", joules / latency, "W")] if joules else []

    return Step(run, metrics=watts)


def allocator(options: Options, size: int) -> Callable[[], object]:
    if options["target"] == "cpu":
        return lambda: b"x" * size
    import torch

    seed = torch.ones(1).to(options["target"])
    return lambda: seed.expand(size // 4) + 1


@benchmark(params={"size": 0}, preload=preload)
def allocate(options: Options, size: int) -> Callable[[], object]:
    return allocator(options, size)


@benchmark(params={"size": 0}, preload=preload)
def allocate_in_graph(options: Options, size: int) -> Callable[[], object]:
    import torch

    run, graph = allocator(options, size), torch.cuda.CUDAGraph()
    run()
    with torch.cuda.graph(graph):
        run()
    return lambda: (run, graph.replay())  # the graph reads what `run` keeps alive


@benchmark(params={"size": 0}, preload=preload)
def hold(options: Options, size: int) -> Callable[[], object]:
    held = allocator(options, size)()
    return lambda: held


@benchmark(preload=preload)
def keep_gpu_busy() -> Callable[[], object]:
    """For as long as the case lives, also between its samples."""
    import torch

    def spin_for_ever() -> None:
        while True:
            torch.cuda._sleep(2_000_000)
            torch.cuda.synchronize()

    threading.Thread(target=spin_for_ever, daemon=True).start()
    return lambda: None
