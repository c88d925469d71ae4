"""NVML for the torch beside this file: a GPU at 2 GHz and 300 W, which is busy while any process spins on it."""

import time
from pathlib import Path
from types import SimpleNamespace

NVML_TEMPERATURE_GPU, NVML_CLOCK_SM, NVML_CLOCK_MEM = range(3)
NVMLError = OSError
nvmlInit = nvmlDeviceGetHandleByUUID = str


def nvmlDeviceGetClockInfo(handle, clock):
    return 2000


def nvmlDeviceGetCurrentClocksEventReasons(handle):
    return 0x4


def nvmlDeviceGetTotalEnergyConsumption(handle):
    return int(time.monotonic() * 300_000)


def nvmlDeviceGetUtilizationRates(handle):
    busy = Path("busy")
    return SimpleNamespace(gpu=100 * (busy.exists() and time.time() - busy.stat().st_mtime < 0.3))
