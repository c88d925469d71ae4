"""Drives one live case through its steps: set up, warm up, sample, finish."""

import os
import re
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from nightbench.analysis.sampling import imprecision, was_still_warming
from nightbench.formats.units import parse_unit
from nightbench.paths import digest
from nightbench.records import COMPILE_TIME, LATENCY, WARM_COMPILE_TIME, Case, Metric, Result, now
from nightbench.runner.host import Host
from nightbench.runner.processes import Failure, Process

_TURN_SECONDS = 0.1
_FEWEST_SAMPLES = 10  # for a median's interval; slow steps get what the budget allows, but at least
_FEWEST_SLOW_SAMPLES = 3
_SHORTEST_SAMPLING = 0.3  # so that one brief disturbance cannot hold half of the samples


class LiveCase:
    """A case whose process is alive and warm. Any step raises Failure if the case breaks."""

    def __init__(self, host: Host, case: Case, process: Process, cache: str, cache_was_filled: bool) -> None:
        self.host, self.case, self.process = host, case, process
        self._started = time.monotonic()
        listing = host.listing
        arguments = listing.cases[case].arguments
        reply = process.ask("set_up", benchmark=case.benchmark, params=arguments, device=listing.device, cache=cache)
        self._first_call = Metric(WARM_COMPILE_TIME if cache_was_filled else COMPILE_TIME, reply["first_call"], "s")
        self._group: int = reply["group"]
        self.disturbed: str | None = reply["disturbed"]  # why the case should be measured again
        reply = process.ask("warm_up", seconds=host.suite.budget)
        self.warmup: list[float] = reply["samples"]
        self.calls: int = reply["calls"]
        self.samples: list[float] = []
        self.unhindered: list[float] = []  # the last turn without the time that others took its core, if that is known
        self._recompiles = 0
        self._recompiles_in_samples = 0

    def sample(
        self, seconds: float = _TURN_SECONDS, count: int = 1, *, core: int | None = None, calls: int | None = None
    ) -> list[float]:
        """Take one turn on the device, starting on the given core and with so many calls in a sample."""
        reply = self.process.ask("sample", seconds=seconds, count=count, core=core, calls=calls or self.calls)
        turn: list[float] = reply["samples"]
        self.samples += turn
        self.unhindered = reply["unhindered"]
        self._recompiles += reply["compilations"]
        self._recompiles_in_samples += reply["compilations"]
        return turn

    def pause(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGSTOP)

    def resume(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGCONT)

    def sample_enough(self) -> None:
        """Sample until the median is as precise as the suite asks, or its budget is spent."""
        suite = self.host.suite
        if suite.samples:
            self.sample(0, suite.samples)
            return
        started = fresh_since = time.monotonic()
        while True:
            self.sample()
            moment = time.monotonic()
            if moment - started >= suite.budget and len(self.samples) >= _FEWEST_SLOW_SAMPLES:
                return
            if self._recompiles_in_samples and moment - started < suite.budget:
                self._count_as_warmup(len(self.samples))
                self._recompiles_in_samples, fresh_since = 0, moment
            elif moment - fresh_since >= _SHORTEST_SAMPLING and len(self.samples) >= _FEWEST_SAMPLES:
                if was_still_warming(self.samples):
                    self._count_as_warmup(len(self.samples) // 2)
                elif imprecision(self.samples) <= suite.precision:
                    return

    def profile(self, trace: Path | None = None) -> dict[str, float]:
        """Seconds in each torch operator for one call. The trace is saved if a path is given."""
        return dict(self.process.ask("profile", trace=trace)["operators"])

    def finish(self, **fields: Any) -> Result:
        """Read the memory, check the output, and give the result with these further fields."""
        latency = Metric(LATENCY, median(self.samples), "s", samples=self.samples, warmup=self.warmup)
        reply = self.process.ask("read_metrics", latency=latency.value)
        self.process.ask("check")
        self.disturbed = self.disturbed or reply["disturbed"]
        context = reply["context"] | {
            "imprecision": round(imprecision(self.samples), 4),
            "recompiles": self._recompiles,
        }
        return outcome(
            self.host,
            self.case,
            status="ok",
            reason="it kept compiling while it was timed" if self._recompiles_in_samples else None,
            metrics=[latency, self._first_call, *(_in_base_unit(Metric(**metric)) for metric in reply["metrics"])],
            duration=time.monotonic() - self._started,
            context=context,
            **fields,
        )

    def _count_as_warmup(self, count: int) -> None:
        self.warmup += self.samples[:count]
        del self.samples[:count]


def _in_base_unit(metric: Metric) -> Metric:
    unit = parse_unit(metric.unit)
    samples, warmup = ([unit.convert(value) for value in values] for values in (metric.samples, metric.warmup))
    return replace(metric, value=unit.convert(metric.value), unit=unit.base, samples=samples, warmup=warmup)


@contextmanager
def live_case(
    host: Host, case: Case, locks: Sequence[int], *, warm_cache: bool, side: str | None
) -> Iterator[LiveCase]:
    with host.compile_cache(case, warm=warm_cache, side=side) as (cache, filled), host.start(case, locks) as process:
        yield LiveCase(host, case, process, str(cache), filled)


def measure_case(
    host: Host, case: Case, locks: Sequence[int], *, warm_cache: bool | None = None, **fields: Any
) -> tuple[Result, str | None]:
    """The case's result, whatever becomes of it, and the reason to measure it again if there is one."""
    started = time.monotonic()
    warm = host.suite.compile_cache == "warm" if warm_cache is None else warm_cache
    try:
        with live_case(host, case, locks, warm_cache=warm, side=fields.get("side")) as live:
            live.sample_enough()
            result, disturbed = live.finish(**fields), live.disturbed
        if (trace := _trace_path(host, case)) and not disturbed:
            # In another process: the profiler would add to the memory, and reading that slows the allocator.
            with live_case(host, case, locks, warm_cache=warm, side=None) as live:
                live.profile(trace)
        return result, disturbed
    except Failure as failure:
        return failed_outcome(host, case, failure, duration=time.monotonic() - started, **fields), None


def _trace_path(host: Host, case: Case) -> Path | None:
    if not host.suite.traces:
        return None
    folder = host.folder / host.suite.traces
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w.=]+", "-", f"{case.suite}-{case.name}", flags=re.ASCII).strip("-")
    return folder / f"{name:.200}-{digest(case.key):.6}.json.gz"


def failed_outcome(host: Host, case: Case, failure: Failure, **fields: Any) -> Result:
    log = None if failure.status == "skipped" else failure.log
    return outcome(host, case, status=failure.status, reason=failure.reason, log=log, **fields)


def outcome(host: Host, case: Case, context: dict[str, Any] | None = None, **fields: Any) -> Result:
    listing = host.listing
    return Result(
        case=case,
        hardware=listing.hardware,
        device=listing.device,
        host=socket.gethostname(),
        environment=host.environment.lock.id,
        code_hash=listing.cases[case].code_hash,
        measured_at=now(),
        context={"driver": listing.driver, **(context or {})},
        **fields,
    )
