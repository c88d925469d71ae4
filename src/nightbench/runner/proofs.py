"""What `nightbench selftest` checks: the harness's readings of suites/probes.py, against what is known of them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

from nightbench.records import LATENCY, PEAK_MEMORY, Case, Metric, Result
from nightbench.runner.cases import LiveCase, live_case
from nightbench.runner.host import Host
from nightbench.runner.processes import Failure

Target = Literal["cpu", "xla on cpu", "cuda", "tpu"]
Finding = tuple[bool | None, str]  # whether it holds, or None if this device cannot tell; and what was found

# Wide enough for a launch, a copy and a changing clock rate. Work that is not waited for is off by several times.
_TIME_TOLERANCE = 0.15
_MEMORY_TOLERANCE = 0.1
_SMALL, _LARGE = 1 << 20, 129 << 20
_CYCLES = 20_000_000
_SPINS = 0.0002, 0.02
PARAMS = {"size": [_SMALL, _LARGE], "cycles": _CYCLES, "seconds": _SPINS, "times": [1, 10]}  # for the probes
_WATTS = 10, 2000  # from a laptop's GPU to past the largest, which catches a wrong unit and a stuck counter


@dataclass(frozen=True)
class Bench:
    """Measures probes as any case is measured. A probe that breaks raises Failure."""

    host: Host
    locks: Sequence[int]

    def start(self, benchmark: str, **params: Any) -> AbstractContextManager[LiveCase]:
        return live_case(self.host, Case(self.host.name, benchmark, params), self.locks, warm_cache=False, side=None)

    def measure(self, benchmark: str, **params: Any) -> Result:
        with self.start(benchmark, **params) as live:
            live.sample_enough()
            return live.finish()


def _metric(result: Result, name: str) -> Metric:
    if not (metric := result.metric(name)):
        raise Failure("failed", f"{name} cannot be read here")
    return metric


def _near(value: float, truth: float, tolerance: float = _TIME_TOLERANCE) -> bool:
    return abs(value - truth) <= tolerance * truth


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms"


def _known_duration(bench: Bench) -> Finding:
    """By the fastest sample, since an interruption can only add to a spin. The short one is measured in batches."""
    found = {seconds: min(_metric(bench.measure("spin", seconds=seconds), LATENCY).samples) for seconds in _SPINS}
    holds = all(_near(measured, seconds) for seconds, measured in found.items())
    return holds, ", ".join(f"{_ms(measured)} for {_ms(seconds)}" for seconds, measured in found.items())


def _agrees(
    way: str, *, times: int = 1, benchmark: str = "work", timed_by: str = "clock"
) -> Callable[[Bench], Finding]:
    def check(bench: Bench) -> Finding:
        result = bench.measure(benchmark, times=times, way=way)
        if result.context["timed_by"] != timed_by:
            return False, f"timed by {result.context['timed_by']}, not by {timed_by}"
        ours, clocks = _metric(result, LATENCY), _metric(result, "wall_clock")
        # A fault moves the medians and the fastest samples alike. A busy machine mostly moves one or the other.
        readings = (ours.value, clocks.value), (min(ours.samples), min(clocks.samples))
        agreeing = [(latency, unit) for latency, unit in readings if _near(latency, times * unit)]
        latency, unit = (agreeing or readings)[0]
        return bool(agreeing), f"{_ms(latency)}, {latency / unit:.2f} × the wall clock's {_ms(unit)}"

    return check


def _refuses_dropped_output(bench: Bench) -> Finding:
    try:
        latency = _metric(bench.measure("work", times=1, way="dropped"), LATENCY).value
    except Failure as failure:
        if "XLA ran nothing" not in failure.reason:
            raise
        return True, "the case is refused, since XLA ran nothing"
    return False, f"stored as {_ms(latency)}, though XLA ran nothing"


def _peak(result: Result) -> float:
    return _metric(result, PEAK_MEMORY).value


def _allocation(benchmark: str) -> Callable[[Bench], Finding]:
    def check(bench: Bench) -> Finding:
        small, large = (_peak(bench.measure(benchmark, size=size)) for size in (_SMALL, _LARGE))
        holds = _near(large - small, _LARGE - _SMALL, _MEMORY_TOLERANCE)
        return holds, f"{(_LARGE - _SMALL) >> 20} MiB more raise the peak by {round((large - small) / 2**20)} MiB"

    return check


def _neighbours_memory(bench: Bench) -> Finding:
    alone = _peak(bench.measure("allocate", size=_SMALL))
    with bench.start("hold", size=_LARGE):
        growth = _peak(bench.measure("allocate", size=_SMALL)) - alone
    holds = abs(growth) <= _MEMORY_TOLERANCE * _LARGE
    return holds, f"a neighbour's {_LARGE >> 20} MiB raise the peak by {round(growth / 2**20)} MiB"


def _gpu(result: Result) -> dict[str, Any]:
    readings: dict[str, Any] = result.context["gpu"]
    if "unavailable" in readings:
        raise Failure("failed", f"NVML is unavailable: {readings['unavailable']}")
    return readings


def _known_cycles(bench: Bench) -> Finding:
    """A kernel that counts cycles ties the events' time to the clock rate that NVML reports."""
    result = bench.measure("spin_on_gpu", cycles=_CYCLES)
    if not (clock := _gpu(result).get("sm_clock_mhz")):
        return None, "NVML gives no clock rate for this GPU"
    mhz = _CYCLES / _metric(result, LATENCY).value / 1e6
    return _near(mhz, clock[-1]), f"the events imply {mhz:.0f} MHz, and NVML says {clock[-1]} MHz"


def _throttling(bench: Bench) -> Finding:
    with bench.start("work", times=1, way="returned") as live:
        live.sample_enough()
        readings = _gpu(live.finish())
    if "throttling" not in readings:
        return None, "NVML gives no reasons for throttling for this GPU"
    return not live.disturbed, live.disturbed or f"throttled by {', '.join(readings['throttling']) or 'nothing'}"


def _busy_neighbour(bench: Bench) -> Finding:
    with bench.start("keep_gpu_busy"), bench.start("allocate", size=_SMALL) as live:
        live.sample_enough()
        busy = _gpu(live.finish()).get("other_utilization_percent")
    if busy is None:
        return None, "NVML gives no utilization for this GPU"
    return "busy" in (live.disturbed or ""), f"NVML saw it keep the GPU {busy}% busy"


def _energy(bench: Bench) -> Finding:
    result = bench.measure("power")
    _gpu(result)
    if not (watts := result.metric("power")):
        return None, "NVML counts no energy for this GPU"
    return _WATTS[0] <= watts.value <= _WATTS[1], f"{watts.value:.0f} W under load"


@dataclass(frozen=True)
class Proof:
    name: str
    targets: tuple[Target, ...]
    check: Callable[[Bench], Finding]
    advice: str


_CUDA: tuple[Target, ...] = ("cuda",)
_LAZY: tuple[Target, ...] = ("xla on cpu", "tpu")
_SHARED: tuple[Target, ...] = ("cpu", "xla on cpu", "cuda")  # a TPU has one process at a time
_ALL: tuple[Target, ...] = (*_SHARED, "tpu")
_TIMES = "Stop other work (`nightbench doctor` finds it) and try again. If it still fails, times are wrong here."
_WAITING = "Such work is not waited for here, so its times are too short. Try the built-in environments' versions."
_MEMORY = "Peak memory is wrong or missing here. On a CPU it needs Linux with glibc, outside sandboxes such as gVisor."
_NVML = "Add nvidia-ml-py to the environment, and give a container the driver capability 'utility'."

PROOFS = [
    Proof("time: known duration", ("cpu",), _known_duration, _TIMES),
    Proof("time: wall clock", _ALL, _agrees("returned"), _TIMES),
    Proof("time: ten times the work", _ALL, _agrees("returned", times=10), _TIMES),
    Proof("time: events", _CUDA, _agrees("returned", benchmark="micro", timed_by="events"), _TIMES),
    Proof("wait: output kept", _LAZY, _agrees("kept"), _WAITING),
    Proof("wait: output dropped", _LAZY, _refuses_dropped_output, _WAITING),
    Proof("wait: output dropped", _CUDA, _agrees("dropped"), _WAITING),
    Proof("wait: side stream", _CUDA, _agrees("side stream"), _WAITING),
    Proof("wait: side stream, micro", _CUDA, _agrees("side stream", benchmark="micro"), _WAITING),
    Proof("memory: known allocation", _ALL, _allocation("allocate"), _MEMORY),
    Proof("memory: CUDA graph", _CUDA, _allocation("allocate_in_graph"), _MEMORY),
    Proof("memory: another process", _SHARED, _neighbours_memory, _MEMORY),
    Proof("NVML: clock rate", _CUDA, _known_cycles, _NVML),
    Proof("NVML: undisturbed", _CUDA, _throttling, f"Check the cooling, and stop the GPU's other users. {_NVML}"),
    Proof("NVML: busy neighbour", _CUDA, _busy_neighbour, _NVML),
    Proof("NVML: energy", _CUDA, _energy, _NVML),
]
