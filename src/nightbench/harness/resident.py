"""Peak memory on a CPU, from Linux's accounts of this process."""

from __future__ import annotations

import ctypes
import gc
import os
from collections.abc import Callable
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_RETURN_AT_ONCE = 64 << 10
_KEEP = {_M_TRIM_THRESHOLD: 2**31 - 1, _M_MMAP_THRESHOLD: 32 << 20}  # the most that glibc accepts


class ResidentMemory:
    """Counts what the process gains from now on. A fork's inheritance and libraries' code are left out."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._supported = hasattr(self._libc, "malloc_trim")
        if self._supported:
            self._inherited = _status()["RssAnon"]

    def keep_freed_memory(self) -> None:
        """Left to adapt, glibc has some processes give back and fault in every temporary, at ten times the cost.

        Which ones depends on the heap's layout, so an innocent commit could be confirmed as slower.
        """
        if self._supported and not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
            for threshold, size in _KEEP.items():
                self._libc.mallopt(threshold, size)

    def peaks(self, work: Callable[[], object]) -> tuple[int | None, int | None]:
        """The peak with freed memory given back at once, and the peak with malloc holding on to it."""
        if not self._supported:
            return None, None
        try:
            reserved = self._peak(work)
            gc.collect()
            for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
                self._libc.mallopt(threshold, _RETURN_AT_ONCE)
            self._libc.malloc_trim(0)
            allocated = self._peak(work)
        except _CannotReset:
            return None, None
        return allocated, max(allocated, reserved)

    def _peak(self, work: Callable[[], object]) -> int:
        try:
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        except OSError:
            raise _CannotReset from None
        work()
        status = _status()
        return max(0, status["VmHWM"] - status["RssFile"] - self._inherited)


class _CannotReset(Exception):
    """Sandboxes such as gVisor keep no peak that can be reset."""


def _status() -> dict[str, int]:
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {"RssAnon": 0} | {words[0].rstrip(":"): int(words[1]) << 10 for words in lines if words[-1] == "kB"}
