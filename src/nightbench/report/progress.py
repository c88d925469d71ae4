"""Progress on standard error: a line for each case, with the time that is left."""

import sys
import time
from collections.abc import Mapping
from statistics import fmean

from nightbench.records import LATENCY, SETUP, Case, Result
from nightbench.report.text import printable, quantity
from nightbench.runner.progress import Progress


class PrintedProgress(Progress):
    def __init__(self) -> None:
        self._waiting: dict[Case, float | None] = {}
        self._taken: list[float] = []
        self._done = 0
        self._last_result = time.monotonic()

    def say(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def expect(self, seconds: Mapping[Case, float | None]) -> None:
        self._waiting, self._taken, self._done = dict(seconds), [], 0
        self._last_result = time.monotonic()

    def finished(self, result: Result) -> None:
        latency = result.metric(LATENCY)
        reason = (result.reason or "").partition("\n")[0]
        outcome = quantity(latency.value, latency.unit) if latency else f"{result.status} {reason:.160}".strip()
        if result.case.benchmark == SETUP:
            self.say(f"{result.case.suite}: set-up {result.status}")
            return
        self._waiting.pop(result.case, None)
        self._done += 1
        self._taken.append(time.monotonic() - self._last_result)
        self._last_result = time.monotonic()
        count = f"[{self._done}/{self._done + len(self._waiting)}]"
        self.say(f"{count} {result.case.suite}/{result.case.name}  {outcome}{self._time_left()}")

    def _time_left(self) -> str:
        if not self._waiting:
            return ""
        typical = fmean(self._taken)
        seconds = sum(typical if past is None else past for past in self._waiting.values())
        return f"  (about {seconds / 60:.0f} min left)" if seconds >= 90 else f"  (about {max(seconds, 1):.0f} s left)"
