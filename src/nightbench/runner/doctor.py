"""What would spoil a measurement on this machine."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from typing import Literal

from nightbench.config.loading import Config
from nightbench.errors import NightbenchError
from nightbench.harness.processor import processor, usable_cores
from nightbench.paths import cache_folder
from nightbench.runner import machine
from nightbench.runner.repository import Repository
from nightbench.store import Store

_SPACE_FOR_ENVIRONMENTS = 20 << 30
_BUSY_CORES = 0.25
_JITTER = 0.05


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Literal["ok", "warning", "problem"]  # a problem stops a run; a warning makes it noisier
    found: str
    advice: str = ""


def examine(config: Config) -> Iterator[Check]:
    yield from _devices(config)
    if sys.platform == "linux":
        yield from _processor()
    else:
        yield Check("system", "warning", sys.platform, "Only Linux forks its cases and measures CPU memory.")
    yield _jitter()
    yield from _gpus()
    free = shutil.disk_usage(cache_folder()).free
    advice = "An environment with torch takes 7 GiB. Free some space, or set NIGHTBENCH_CACHE."
    yield _warn_if(free < _SPACE_FOR_ENVIRONMENTS, "disk", f"{free >> 30} GiB free in {cache_folder()}", advice)
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    yield _warn_if(not compiler, "compiler", compiler or "none", "Inductor needs a C++ compiler. Install g++.")
    yield from _sources(config)


def _warn_if(wrong: bool, name: str, found: str, advice: str) -> Check:
    return Check(name, "warning", found, advice) if wrong else Check(name, "ok", found)


def _devices(config: Config) -> Iterator[Check]:
    accelerators = [slot.model or slot.kind for slot in machine.best_slots() if slot != machine.CPU]
    yield Check("hardware", "ok", ", ".join([processor(), *accelerators]))
    for name, suite in config.choose(None).items():
        if suite.device and not machine.slots(suite.device):
            advice = f"The suite '{name}' cannot run here. Send it to a worker that has one."
            yield Check("device", "warning" if suite.worker else "problem", f"no {suite.device} device", advice)


def _processor() -> Iterator[Check]:
    busy = _busy_cores()
    yield _warn_if(busy > _BUSY_CORES, "load", f"{busy:.2f} cores busy", "Stop other work, or measure elsewhere.")
    cpus = Path("/sys/devices/system/cpu")
    if governors := {path.read_text().strip() for path in cpus.glob("cpu*/cpufreq/scaling_governor")}:
        advice = "Clocks change with load. Run: cpupower frequency-set -g performance"
        yield _warn_if(governors != {"performance"}, "governor", ", ".join(sorted(governors)), advice)
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    if quota != "max":
        allowed, seen = int(quota) / int(period), len(usable_cores())
        advice = "The container will be throttled. Give it whole cores (--cpuset-cpus), or set `threads`."
        yield _warn_if(allowed < seen, "CPU quota", f"{allowed:g} of {seen} cores", advice)


def _busy_cores(seconds: float = 0.4) -> float:
    def busy_ticks() -> int:
        names = {f"cpu{core}" for core in usable_cores()}
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        # user, nice, system, irq, softirq and steal
        return sum(int(row[column]) for row in rows if row[0] in names for column in (1, 2, 3, 6, 7, 8))

    before = busy_ticks()
    time.sleep(seconds)
    return (busy_ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds


def _jitter() -> Check:
    def once() -> float:
        start = time.perf_counter()
        sum(range(300_000))
        return time.perf_counter() - start

    deciles = quantiles([once() for _ in range(60)], n=10)
    spread = (deciles[-1] - deciles[0]) / deciles[4]
    return _warn_if(spread > _JITTER, "jitter", f"a fixed loop varies by {spread:.1%}", "Small changes will be missed.")


def _gpus() -> Iterator[Check]:
    listed = machine.nvidia_smi("--query-compute-apps=process_name", "--format=csv,noheader")
    if listed is None:
        yield Check("GPU", "problem", "nvidia-smi fails", "Suites would run on the CPU. Check the driver.")
    elif machine.slots("cuda"):
        users = ", ".join(listed.splitlines())
        yield _warn_if(bool(users), "GPU", f"in use by {users}" if users else "idle", "Stop those processes.")


def _sources(config: Config) -> Iterator[Check]:
    try:
        store = Store(config.store)
        store.connect().close()
        yield Check("store", "ok", str(store))
    except NightbenchError as error:
        yield Check("store", "problem", str(error))
    if config.project:
        try:
            revision = Repository(config.project.repo).resolve(config.project.ref)
            yield Check("project", "ok", f"{revision.ref} is {revision.commit[:10]}")
        except NightbenchError as error:
            yield Check("project", "problem", str(error))
