"""A GPU's clocks, throttling, other users and energy, from NVML. It only reads: no setting is ever changed."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from nightbench.harness.channel import Message

# NVML's bits. A busy GPU sits at its power cap every night, so that is recorded, and disturbs nothing.
_SLOWDOWNS = {
    0x8: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_THROTTLES = {0x2: "application clocks", 0x4: "power cap", 0x10: "sync boost"} | _SLOWDOWNS
# Drivers that are still in use have only the older functions, and CUDA 14 drops them.
_OLDER_NAMES = {"TemperatureV": "Temperature", "CurrentClocksEventReasons": "CurrentClocksThrottleReasons"}
_IDLE_PERCENT = 5
_SETTLE_SECONDS = 2.5  # utilization is an average over a period of up to a second, so two periods must pass
_ENERGY_SECONDS = 2  # the counter advances up to 100 ms late, which is then 5% at worst


class Monitor:
    """Watches the one GPU that this process was given. What the driver cannot tell is left out."""

    def __init__(self) -> None:
        self._readings: dict[str, list[int]] = {}
        self._unavailable: str | None = None
        self._own = self._board = None  # they differ for a partition, which shares its board's clocks and heat
        try:
            import pynvml
        except ImportError:
            self._unavailable = "nvidia-ml-py is not installed"
            return
        self._nvml: Any = pynvml
        # The supervisor names the device by UUID, since NVML and CUDA number devices differently.
        uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        try:
            pynvml.nvmlInit()  # a fork must do so again, even if torch did in the parent
            self._own = self._board = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            if uuid.startswith("MIG-"):
                self._board = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._own)
        except pynvml.NVMLError as error:
            self._unavailable = str(error)

    def observe(self) -> None:
        if self._unavailable:
            return
        processes = self._read("ComputeRunningProcesses", self._own)
        readings = {
            "sm_clock_mhz": self._read("ClockInfo", self._board, self._nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._read("ClockInfo", self._board, self._nvml.NVML_CLOCK_MEM),
            "temperature_celsius": self._read("TemperatureV", self._board, self._nvml.NVML_TEMPERATURE_GPU),
            "throttling": self._read("CurrentClocksEventReasons", self._board),
            # Counted, because inside a container NVML's pids are the host's and ours cannot be found among them.
            "other_processes": None if processes is None else max(len(processes) - 1, 0),
        }
        for name, value in readings.items():
            if value is not None:
                self._readings.setdefault(name, []).append(value)

    def conditions(self) -> tuple[Message, str | None]:
        """The range of each reading, and what disturbed the case. Call it while this process leaves the GPU idle."""
        if self._unavailable:
            return {"unavailable": self._unavailable}, None
        seen: Message = {name: [min(values), max(values)] for name, values in self._readings.items()}
        masks = self._readings.get("throttling", [])
        throttles = [name for bit, name in _THROTTLES.items() if any(mask & bit for mask in masks)]
        if masks:
            seen["throttling"] = throttles
        if (busy := self._utilization_by_others()) is not None:
            seen["other_utilization_percent"] = busy
        reasons = [f"the GPU was throttled by {name}" for name in throttles if name in _SLOWDOWNS.values()]
        if busy is not None and busy > _IDLE_PERCENT:
            reasons.append(f"another process keeps the GPU {busy}% busy")
        if len(set(self._readings.get("other_processes", []))) > 1:
            reasons.append("another process started or ended on the GPU")
        return seen, "; ".join(reasons) or None

    def joules(self, work: Callable[[], object]) -> float | None:
        """What the whole GPU uses during one call. `work` must wait for the device."""
        if (before := self._read("TotalEnergyConsumption", self._own)) is None:
            return None
        calls, deadline = 0, monotonic() + _ENERGY_SECONDS
        while monotonic() < deadline:
            work()
            calls += 1
        after = self._read("TotalEnergyConsumption", self._own)
        return float(after - before) / 1000 / calls if after and after > before else None

    def _utilization_by_others(self) -> int | None:
        """What remains once our own work has left the average. The other side of a comparison is idle by then."""
        deadline = monotonic() + _SETTLE_SECONDS
        while (rates := self._read("UtilizationRates", self._own)) is not None:
            if rates.gpu <= _IDLE_PERCENT or monotonic() > deadline:
                return int(rates.gpu)
            sleep(0.05)
        return None

    def _read(self, quantity: str, *arguments: object) -> Any:
        if self._unavailable:
            return None
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{quantity}")(*arguments)
        except Exception:
            # Partitioned, virtual and older GPUs lack some readings. Where the binding and the driver differ in age,
            # the error is no NVMLError.
            return self._read(_OLDER_NAMES[quantity], *arguments) if quantity in _OLDER_NAMES else None
