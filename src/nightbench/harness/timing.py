"""Warm-up and samples. A sample is the mean time of a batch of calls, in seconds."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from statistics import median
from time import perf_counter
from typing import Any

from nightbench.harness import compilation
from nightbench.harness.api import Step
from nightbench.harness.core_time import CoreTime
from nightbench.harness.devices import Device
from nightbench.harness.failures import SuiteError

_SHORTEST_SAMPLE = 1e-3  # reading the clock and waiting for a device then cost under 1%
_WINDOW = 0.04  # seconds of warm-up that are judged together
_STILL_FALLING = 0.97
_MOST_SAMPLES = 1000  # for one request, where a reset takes far longer than the step


class Timer:
    def __init__(self, step: Step, device: Device, *, micro: bool) -> None:
        self._step = step
        self._device = device
        self.micro = micro
        self.calls = 1
        self.unhindered: list[float | None] = []  # for each of the latest samples

    def call(self, function: Callable[[], object] | None = None) -> Any:
        """One untimed call of the step, or of the function in its place."""
        self._reset()
        output = (function or self._step.run)()
        self._device.wait()
        return output

    def first_call(self) -> float:
        def call() -> object:
            output = self._step.run()
            if isinstance(output, Awaitable | Generator | AsyncGenerator):
                raise SuiteError(
                    f"The step returned a {type(output).__name__}, whose work would never run. "
                    "Finish it in the step, as with list(...) or asyncio.run(...)."
                )
            return output

        self._reset()
        return self._device.time(call, 1)

    def warm_up(self, seconds: float) -> list[float]:
        """Run until nothing compiles and a window is no faster than the one before, or the time is spent."""
        self._device.rehearse(self._step.run, self._reset)
        self.micro = self.micro and self._device.can_time_one_call(self._step.run, self._reset)
        deadline = perf_counter() + seconds
        samples: list[float] = []
        previous = math.inf
        while True:
            compiled, started = compilation.count(), perf_counter()
            window = self.sample(_WINDOW, 1)
            samples += window
            level = median(window)
            if not (self._step.reset or self.micro):
                self.calls = math.ceil(_SHORTEST_SAMPLE / max(level, 1e-8))
            if compilation.count() != compiled:
                previous = math.inf
                deadline += min(perf_counter() - started, seconds) / 2  # compiling should not use up the warm-up
            elif level > previous * _STILL_FALLING:
                return samples
            else:
                previous = level
            if perf_counter() > deadline:
                return samples

    def sample(self, seconds: float, count: int) -> list[float]:
        deadline = perf_counter() + seconds
        samples: list[float] = []
        self.unhindered = []
        while len(samples) < count or (perf_counter() < deadline and len(samples) < _MOST_SAMPLES):
            self._reset()
            run, core_time = self._step.run, CoreTime()
            samples.append(self._device.time_call(run) if self.micro else self._device.time(run, self.calls))
            self.unhindered.append(core_time.unhindered(samples[-1], self.calls))
        return samples

    def _reset(self) -> None:
        if self._step.reset:
            self._step.reset()
