"""Fresh pairs of processes, one of each side, on one device."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from statistics import median
from typing import Any, Protocol

from nightbench.analysis.comparison import turn_ratios
from nightbench.analysis.sampling import imprecision
from nightbench.config.loading import Config
from nightbench.records import BROKEN, SIDES, Case, Profile, Result
from nightbench.runner import machine
from nightbench.runner.cases import LiveCase, failed_outcome, live_case, measure_case
from nightbench.runner.environments import Environments
from nightbench.runner.host import Host, Listing, slots_for
from nightbench.runner.lockfile import Lock
from nightbench.runner.processes import Failure
lazy from nightbench.experiments.command_pairs import CommandPairs

_TURN_SECONDS = 0.015  # short, so that a neighbour's bursts hit both sides alike
_FEWEST_TURNS = 6
_MOST_TURNS = 40
_TURNS_PRECISION = 0.02  # processes differ by about this much anyway, so more turns would add little


class Unbuildable(Failure):
    """One side's environment cannot be built."""

    def __init__(self, side: str, failure: Failure) -> None:
        super().__init__(failure.status, f"{side}: {failure.reason}", failure.log)
        self.side = side


class Pairs(Protocol):
    def select(self, profile: Profile | None, pattern: str | None) -> list[Case]:
        """The cases that either side has."""

    def measure(self, case: Case, number: int, *, cold: bool) -> list[Result]:
        """A result of each side. Which goes first alternates with the pair's number."""

    def alone(self, case: Case, side: str) -> Result:
        """One side's result, measured as a nightly would."""

    def renew(self) -> None:
        """Start the next pairs from new interpreters."""


@contextmanager
def open_pairs(config: Config, suite: str, a: Lock, b: Lock) -> Iterator[Pairs]:
    with ExitStack() as stack:
        environments = []
        for side, lock in zip(SIDES, (a, b), strict=True):
            try:
                environments.append(stack.enter_context(Environments(config).built(lock)))
            except Failure as failure:
                raise Unbuildable(side, failure) from None
        if config.suites[suite].command:
            yield CommandPairs(config, suite, environments)
            return
        slot = slots_for(config.suites[suite])[0]
        yield LivePairs([stack.enter_context(Host(config, suite, one, slot)) for one in environments])


class LivePairs:
    """Both processes live at once and take turns. Where they do not fit together, one follows the other."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = dict(zip(SIDES, hosts, strict=True))
        self._unsociable: set[Case] = set()
        listings: dict[str, Listing] = {}
        failures = []
        for side, host in self.hosts.items():
            try:
                listings[side] = host.settle()
            except Failure as failure:
                failures.append(failure)
                continue
            for other in self.hosts.values():
                other.require(listings[side].device, host.slot)
        if not listings:
            raise failures[-1]
        # A side that cannot load the suite tries again for each case, and so breaks each case with its reason.
        for side, host in self.hosts.items():
            host.listing = listings.get(side) or next(iter(listings.values()))

    def select(self, profile: Profile | None, pattern: str | None) -> list[Case]:
        return list(
            dict.fromkeys(case for host in self.hosts.values() for case in host.listing.select(profile, pattern))
        )

    def renew(self) -> None:
        with machine.hold(self.hosts["A"].slot):
            Host.renew(list(self.hosts.values()))

    def measure(self, case: Case, number: int, *, cold: bool) -> list[Result]:
        order = SIDES[:: -1 if number % 2 else 1]
        present = [side for side in order if case in self.hosts[side].listing.cases]
        slot = self.hosts["A"].slot
        with machine.hold(slot) as locks:
            results = {}
            if present and slot.kind != "tpu" and case not in self._unsociable:  # a TPU has room for one process only
                results = self._in_turns(case, present, locks, cold)
                if not results:
                    self._unsociable.add(case)
            for side in present:
                if side not in results:
                    results[side], _ = measure_case(self.hosts[side], case, locks, warm_cache=not cold, side=side)
        return [replace(results.get(side) or self._absent(case, side), side=side, process=number) for side in SIDES]

    def alone(self, case: Case, side: str) -> Result:
        host = self.hosts[side]
        if case not in host.listing.cases:
            return self._absent(case, side)
        with machine.hold(host.slot) as locks:
            return measure_case(host, case, locks, side=side)[0]

    def operators(self, case: Case, side: str) -> dict[str, float]:
        host = self.hosts[side]
        with machine.hold(host.slot) as locks, live_case(host, case, locks, warm_cache=True, side=side) as live:
            return live.profile()

    def _absent(self, case: Case, side: str) -> Result:
        hardware = self.hosts[side].listing.hardware
        return Result(case=case, hardware=hardware, status="skipped", reason="the suite has no such case", side=side)

    def _in_turns(self, case: Case, order: list[str], locks: Sequence[int], cold: bool) -> dict[str, Result]:
        """Empty if a side may have broken only because the other was alive: for memory, a port or a lock."""
        results: dict[str, Result] = {}
        live: dict[str, LiveCase] = {}
        turns: dict[str, list[float]] = {side: [] for side in order}

        @contextmanager
        def turn_of(side: str) -> Iterator[None]:
            """The other side is stopped meanwhile, so that none of its threads takes a core."""
            try:
                if side in live:
                    live[side].resume()
                yield
                if side in live:
                    live[side].pause()
            except Failure as failure:
                results[side] = failed_outcome(self.hosts[side], case, failure)
                live.pop(side, None)
                stacks[side].close()

        with ExitStack() as outer:
            stacks = {side: outer.enter_context(ExitStack()) for side in order}
            for side in order:
                with turn_of(side):
                    starting = live_case(self.hosts[side], case, locks, warm_cache=not cold, side=side)
                    live[side] = stacks[side].enter_context(starting)
            if order[0] in live and order[-1] in results and results[order[-1]].status in BROKEN:
                return {}
            cores = count()
            # Longer batches are interrupted more often, so both sides take the same.
            calls = min((one.calls for one in live.values()), default=None)
            deadline = time.monotonic() + 2 * self.hosts["A"].suite.budget
            while live and not _enough([turns[side] for side in live], deadline):
                # Left alone, one process can stay on a busy core for life while the other has a quiet one.
                core = next(cores)
                for sides in (order, order[::-1]):
                    taken = {}
                    for side in filter(live.__contains__, sides):
                        with turn_of(side):
                            taken[side] = live[side].sample(_TURN_SECONDS, core=core, calls=calls)
                    if all(one.unhindered for one in live.values()):  # for both or for neither
                        taken = {side: one.unhindered for side, one in live.items()}
                    for side, samples in taken.items():
                        turns[side].append(median(samples[1:] or samples))  # the first finds the caches cold
            for side in list(live):
                with turn_of(side):
                    results[side] = _with_context(live.pop(side).finish(), turns=turns[side])
                stacks[side].close()
        return {} if any(result.status == "oom" for result in results.values()) else results


def _enough(turns: list[list[float]], deadline: float) -> bool:
    taken = len(turns[0])
    if not taken or len(turns) < 2 or taken >= _MOST_TURNS or time.monotonic() > deadline:
        return taken > 0
    ratios = turn_ratios(*turns)
    return len(ratios) >= _FEWEST_TURNS and imprecision(ratios) <= _TURNS_PRECISION


def _with_context(result: Result, **context: Any) -> Result:
    return replace(result, context={**result.context, **context})
