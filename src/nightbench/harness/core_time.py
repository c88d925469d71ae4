"""How long work would have taken, had no other process taken its core.

That is known for a lone thread that never blocks: on an idle machine, its time on the core is its time on the clock.
"""

from __future__ import annotations

import os
import resource
import sys
import time

from nightbench.harness.processor import thread_ids


class CoreTime:
    def __init__(self) -> None:
        self._usage = resource.getrusage(resource.RUSAGE_SELF)
        self._start = time.process_time()

    def unhindered(self, sample: float, calls: int) -> float | None:
        """Of the sample that was taken since this was made. None if it blocked."""
        spent, usage = time.process_time() - self._start, resource.getrusage(resource.RUSAGE_SELF)
        if usage.ru_nvcsw > self._usage.ru_nvcsw:
            return None
        return min(sample, spent / calls) if usage.ru_nivcsw > self._usage.ru_nivcsw else sample


def is_lone_thread() -> bool:
    """With other threads or children, the process may be in its own way, and that has to count."""
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return len(thread_ids()) == 1
    return False
