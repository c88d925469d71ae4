"""The processors of this machine, as far as they can be seen without any library."""

import os
import platform
import sys
import threading
from contextlib import suppress
from pathlib import Path

_GOOGLE_VENDOR = "0x1ae0"
_TPU_CHIPS = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}  # PCI ids, from v2 on


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def thread_ids() -> list[int]:
    return [int(task.name) for task in Path("/proc/self/task").iterdir()]


def visit_core(number: int) -> None:
    """Move the calling thread to one of the cores, and leave it free to go elsewhere again.

    The other threads make room first, since one that spins there would halve its speed.
    """
    if sys.platform != "linux" or len(cores := usable_cores()) == 1:
        return
    core, own = cores[number % len(cores)], threading.get_native_id()
    for thread in sorted(thread_ids(), key=own.__eq__):
        with suppress(ProcessLookupError):
            allowed = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, {core} if thread == own else allowed - {core} or allowed)
            os.sched_setaffinity(thread, allowed)


def processor() -> str:
    """The model and the number of usable cores. Clock rates and host names would change the key on a reboot."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2] for line in lines if line.startswith("model name")), platform.machine())
    cores = len(usable_cores())
    return f"{' '.join(model.split())} ({cores} core{'s' * (cores > 1)})"


def has_tpu() -> bool:
    return any(
        vendor.read_text().strip() == _GOOGLE_VENDOR and vendor.with_name("device").read_text().strip() in _TPU_CHIPS
        for vendor in Path("/sys/bus/pci/devices").glob("*/vendor")
    )
