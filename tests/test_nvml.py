"""What is recorded of a GPU, against a stand-in for the NVML binding that has its reading functions only."""

import itertools
import sys
from types import SimpleNamespace

import pytest

from nightbench.harness import nvml


class NVMLError(Exception):
    pass


@pytest.fixture
def watch(monkeypatch):
    """Each reading is a list of successive values, whose last repeats. Time passes a tenth of a second a look."""
    ticks = itertools.count()
    monkeypatch.setattr(nvml, "monotonic", lambda: next(ticks) / 10)
    monkeypatch.setattr(nvml, "sleep", lambda seconds: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1")

    def reader(values, convert=lambda value: value):
        def read(handle, *_):
            assert handle == "GPU-1"
            if not values:
                raise NVMLError("Not Supported")
            return convert(values.pop(0) if values[1:] else values[0])

        return read

    def watch(throttling=(0,), processes=(1,), utilization=(0,), energy=(), **functions):
        binding = SimpleNamespace(
            NVMLError=NVMLError,
            NVML_CLOCK_SM=1,
            NVML_CLOCK_MEM=2,
            NVML_TEMPERATURE_GPU=0,
            nvmlInit=lambda: None,
            nvmlDeviceGetHandleByUUID=str,
            nvmlDeviceGetClockInfo=reader([1980, 2619, 1755, 2619]),
            nvmlDeviceGetTemperature=reader([]),
            nvmlDeviceGetCurrentClocksEventReasons=reader(list(throttling)),
            nvmlDeviceGetComputeRunningProcesses=reader(list(processes), range),
            nvmlDeviceGetUtilizationRates=reader(list(utilization), lambda percent: SimpleNamespace(gpu=percent)),
            nvmlDeviceGetTotalEnergyConsumption=reader(list(energy)),
        )
        vars(binding).update(functions)
        monkeypatch.setitem(sys.modules, "pynvml", binding)
        monitor = nvml.Monitor()
        monitor.observe()
        monitor.observe()
        return monitor

    return watch


def test_a_power_cap_an_idle_neighbour_and_our_own_fading_load_disturb_nothing(watch):
    assert watch(throttling=[0x1, 0x4], processes=[2], utilization=[100] * 10 + [40] * 10 + [0]).conditions() == (
        {
            "sm_clock_mhz": [1755, 1980],
            "memory_clock_mhz": [2619, 2619],
            "throttling": ["power cap"],
            "other_processes": [1, 1],
            "other_utilization_percent": 0,
        },
        None,
    )


@pytest.mark.parametrize(
    ("readings", "reason"),
    [
        ({"throttling": [0x24, 0]}, "the GPU was throttled by thermal slowdown"),
        ({"processes": [0], "utilization": [100, 60]}, "another process keeps the GPU 60% busy"),
        ({"processes": [2, 1]}, "another process started or ended on the GPU"),
    ],
)
def test_a_disturbance_is_named(watch, readings, reason):
    assert watch(**readings).conditions()[1] == reason


def test_an_older_driver_is_read_through_the_older_functions(watch):
    def mismatch(*_):
        raise RuntimeError("the binding is newer than the driver")

    seen, _ = watch(
        nvmlDeviceGetComputeRunningProcesses=mismatch,
        nvmlDeviceGetCurrentClocksEventReasons=mismatch,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: 0x4,
        nvmlDeviceGetTemperature=lambda handle, sensor: 60,
    ).conditions()
    assert (seen["throttling"], seen["temperature_celsius"]) == (["power cap"], [60, 60])
    assert "other_processes" not in seen


def test_a_partition_has_its_board_s_clocks_but_not_its_energy(watch, monkeypatch):
    def energy(handle):
        if handle != "GPU-1":
            raise NVMLError("Invalid Argument")
        return next(counter)

    counter = itertools.count(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    monitor = watch(
        nvmlDeviceGetDeviceHandleFromMigDeviceHandle={"MIG-1": "GPU-1"}.get, nvmlDeviceGetTotalEnergyConsumption=energy
    )
    assert monitor.conditions()[0]["sm_clock_mhz"] == [1755, 1980]
    assert monitor.joules(lambda: None) is None


def test_energy_is_in_joules_for_one_call_where_the_driver_has_it(watch):
    calls = []
    assert watch(energy=[1_000, 39_000]).joules(lambda: calls.append(None)) == pytest.approx(38 / len(calls))
    assert watch().joules(calls.clear) is None


def test_the_record_says_when_nvml_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monitor = nvml.Monitor()
    monitor.observe()
    assert monitor.conditions() == ({"unavailable": "nvidia-ml-py is not installed"}, None)
