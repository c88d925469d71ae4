"""One case, in a process of its own. Each public method answers one message from the supervisor."""

from __future__ import annotations

import gc
import inspect
import math
import os
import platform
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nightbench.harness import compilation, profiling
from nightbench.harness.api import Grid, Incorrect, Step, call_with
from nightbench.harness.channel import Channel, Message
from nightbench.harness.checking import assert_matches
from nightbench.harness.core_time import is_lone_thread
from nightbench.harness.devices import DEVICES, Device, refine
from nightbench.harness.failures import SuiteError, failure
from nightbench.harness.loading import Suite
from nightbench.harness.processor import visit_core
from nightbench.harness.timing import Timer
from nightbench.records import Metric, Params

_RECORDED_PACKAGES = ("torch", "torch_xla", "triton", "transformers", "torchao", "thunder", "timm", "numpy")


class Session:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._generator: Iterator[Any] = iter(())

    def serve(self, channel: Channel) -> None:
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this is the process to kill
        gc.freeze()  # a collection would otherwise copy every page of the imported modules
        gc.enable()
        own_process = os.getpid()
        while request := channel.receive():
            try:
                reply = getattr(self, request.pop("do"))(**request)
            except BaseException as error:
                reply = failure(error, self._suite.path)
            if os.getpid() != own_process:
                os._exit(1)  # a fork by the benchmark has come back up here
            channel.send(reply)

    def describe(self, devices: list[str], overrides: Grid) -> Message:
        """The first of these devices that this environment can use, and the suite's cases on it."""
        usable = self._suite.devices
        for kind in devices:
            obstacle = DEVICES[kind].obstacle() if kind in usable else f"it runs on {' or '.join(usable)} only"
            if not obstacle:
                return {"device": kind, **DEVICES[kind].identify(), "cases": self._suite.listing(kind, overrides)}
        raise SuiteError(f"The suite needs the device '{devices[-1]}', but {obstacle}.")

    def set_up(self, benchmark: str, params: Params, device: str, cache: str) -> Message:
        """Build the step and time its first call."""
        compilation.use_cache(cache)
        shared_caches = compilation.shared_caches()
        self._device = DEVICES[device]()
        declared = self._suite.benchmarks[benchmark]
        _seed()
        made = call_with(declared.function, self._suite.given(device), **params)
        if inspect.isgenerator(made):
            self._generator, made = made, next(made, None)
        if not isinstance(made, Step) and not callable(made):
            raise SuiteError(
                f"{self._suite.path}: {benchmark} returned a {type(made).__name__}. "
                "Return the work to time as a callable, as in `return lambda: a @ a`."
            )
        self._step = made if isinstance(made, Step) else Step(made)
        while True:
            self._device = refine(self._device)
            self._timer = Timer(self._step, self._device, micro=declared.micro)
            first_call = self._timer.first_call()
            if refine(self._device) is self._device:
                break  # or else the step itself has started XLA, and its call was only traced
        filled = compilation.shared_caches() != shared_caches
        disturbed = "the compiler was still setting itself up" if filled else None
        return {"first_call": first_call, "disturbed": disturbed, "group": os.getpgrp()}

    def warm_up(self, seconds: float) -> Message:
        return {"samples": self._timer.warm_up(seconds), "calls": self._timer.calls}

    def sample(self, seconds: float, count: int, calls: int, core: int | None) -> Message:
        """At least `count` samples and `seconds` of them, and how often something was compiled meanwhile."""
        self._timer.calls = calls
        if core is not None:
            visit_core(core)
        before = compilation.count()
        samples = self._timer.sample(seconds, count)
        self._device.observe()
        unhindered = self._timer.unhindered
        known = type(self._device) is Device and None not in unhindered and is_lone_thread()
        compilations = compilation.count() - before
        return {"samples": samples, "unhindered": unhindered if known else [], "compilations": compilations}

    def profile(self, trace: str | None) -> Message:
        return {"operators": profiling.profile(self._timer.call, trace)}

    def read_metrics(self, latency: float) -> Message:
        """Memory first, so that the benchmark's own metrics do not count towards it."""
        step = self._step
        self._suite.refuse_working_tree()
        metrics = self._device.memory(self._timer.call)
        metrics += [Metric(f"{name}_per_second", work / latency, f"{name}/s") for name, work in step.work.items()]
        metrics += step.metrics(latency) if step.metrics else ()
        if len({metric.name for metric in metrics} | {"latency"}) <= len(metrics):
            raise SuiteError(f"Each metric needs a name of its own, beside latency: {[one.name for one in metrics]}.")
        conditions, disturbed = self._device.conditions()
        context = dict(step.context) | self._context() | conditions
        return {"metrics": [asdict(_plain(metric)) for metric in metrics], "context": context, "disturbed": disturbed}

    def check(self) -> Message:
        """Compare with the reference, and let a benchmark that yielded clean up."""
        step = self._step
        try:
            if step.reference:
                actual = self._timer.call(step.run)
                # A copy, in case the reference writes to the same buffer.
                actual = actual.clone() if hasattr(actual, "clone") else actual
                assert_matches(actual, self._timer.call(step.reference), step.tolerance)
            if step.check and (verdict := step.check()) is not None and not verdict:
                raise Incorrect("the check returned False")
        except AssertionError as error:
            raise Incorrect(str(error) or "the check's assertion failed") from error
        next(self._generator, None)
        return {}

    def _context(self) -> Message:
        versions = {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in _RECORDED_PACKAGES}
        torch = sys.modules.get("torch")
        return {
            "threads": torch.get_num_threads() if torch else int(os.environ["OMP_NUM_THREADS"]),
            "calls_per_sample": self._timer.calls,
            "timed_by": "events" if self._timer.micro else "clock",
            "versions": {"python": platform.python_version()} | {name: v for name, v in versions.items() if v},
        }


def _seed() -> None:
    """Both sides of a comparison, and every night, get the same random inputs."""
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


def _plain(metric: Metric) -> Metric:
    if (
        not math.isfinite(metric.value)
        or not isinstance(metric.unit, str)
        or metric.direction not in ("lower", "higher")
    ):
        raise SuiteError(f"{metric} needs a finite value, a unit, and 'lower' or 'higher' as what is better.")
    samples, warmup = ([float(value) for value in values] for values in (metric.samples, metric.warmup))
    return replace(metric, value=float(metric.value), samples=samples, warmup=warmup)
