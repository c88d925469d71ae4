"""torch.profiler over a few calls of a step, after timing is over."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import perf_counter

_SECONDS = 0.2
_MOST_CALLS = 20


def profile(call: Callable[[], object], trace: str | None) -> dict[str, float]:
    """Each operator's own seconds for one call, on the device where it ran there. Empty without torch."""
    if not (torch := sys.modules.get("torch")):
        return {}
    activities = [torch.profiler.ProfilerActivity.CPU]
    if on_gpu := torch.cuda.is_initialized():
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
    return {
        event.key: (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1e6 / calls
        for event in profiler.key_averages()
    }
