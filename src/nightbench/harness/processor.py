"""The CPU that this process may use."""

import os
import platform
import sys
from pathlib import Path


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def processor() -> str:
    """The model and the number of usable cores. Clock rates and host names would change the key on a reboot."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2] for line in lines if line.startswith("model name")), platform.machine())
    cores = len(usable_cores())
    return f"{' '.join(model.split())} ({cores} core{'s' * (cores > 1)})"
