"""torch.profiler over a few calls of a step, after timing is over."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

_SECONDS = 0.2
_MOST_CALLS = 20
# CUDA's calls grow with whatever they wait for, and the profiler's request claims the kernel of its neighbour.
_NO_OPERATOR = re.compile(r"cu(da)?[A-Z]|Activity Buffer Request")
_LONGEST_NAME = 120  # a kernel's runs to hundreds of characters


def profile(call: Callable[[], object], trace: str | None) -> dict[str, float]:
    """Each operator's own seconds for one call. Empty without torch."""
    if not (torch := sys.modules.get("torch")):
        return {}
    activities = [torch.profiler.ProfilerActivity.CPU]
    if torch.cuda.is_initialized():
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    with torch.profiler.profile(activities=activities):
        call()  # the profiler's own start-up would be charged to the first operator
    calls = 0
    with torch.profiler.profile(activities=activities, record_shapes=bool(trace)) as profiler:
        deadline = perf_counter() + _SECONDS
        while calls == 0 or (calls < _MOST_CALLS and perf_counter() < deadline):
            call()
            calls += 1
    if trace:
        profiler.export_chrome_trace(trace)
    return {name: microseconds / 1e6 / calls for name, microseconds in own_times(profiler.events()).items()}


def own_times(events: Iterable[Any]) -> dict[str, float]:
    """An operator's microseconds on the host and in its kernels. A kernel is named only if no operator launched it."""
    times: dict[str, float] = defaultdict(float)
    for event in events:
        name = event.name[:_LONGEST_NAME]
        if event.device_type.name != "CPU":
            if not event.is_user_annotation:  # a range around kernels
                times[name] += event.time_range.elapsed_us()
        elif not _NO_OPERATOR.match(name):
            times[name] += event.self_cpu_time_total
            for kernel in event.kernels:
                times[name] += kernel.duration
                times[kernel.name[:_LONGEST_NAME]] -= kernel.duration
    return times
