"""Pairs for a suite that is a command. Each run of it measures every case, so whole runs alternate."""

from collections.abc import Sequence
from dataclasses import replace

from nightbench.config.loading import Config
from nightbench.records import SIDES, Case, Profile, Result
from nightbench.runner.command import Unfinished, command_results
from nightbench.runner.environments import Environment
from nightbench.runner.processes import Failure


class CommandPairs:
    def __init__(self, config: Config, suite: str, environments: Sequence[Environment]) -> None:
        self._config, self._suite = config, suite
        self._environments = dict(zip(SIDES, environments, strict=True))
        self._profile: Profile | None = None
        self._runs: dict[tuple[str, int], tuple[dict[Case, Result], Failure | None]] = {}
        self._lone_runs: dict[tuple[str, Case], int] = {}

    def select(self, profile: Profile | None, pattern: str | None) -> list[Case]:
        self._profile = profile
        runs = [self._run(side, 0) for side in SIDES]
        cases = list(dict.fromkeys(case for results, _ in runs for case in results))
        if not cases and (failure := runs[-1][1]):
            raise failure
        return [case for case in cases if case.matches(pattern)]

    def measure(self, case: Case, number: int, *, cold: bool) -> list[Result]:
        results = {side: self._result(case, side, number) for side in SIDES[:: -1 if number % 2 else 1]}
        return [results[side] for side in SIDES]

    def alone(self, case: Case, side: str) -> Result:
        self._lone_runs[side, case] = number = self._lone_runs.get((side, case), -1) + 1
        return self._result(case, side, number)

    def renew(self) -> None:
        """Every run has new interpreters."""

    def _result(self, case: Case, side: str, number: int) -> Result:
        results, failure = self._run(side, number)
        if case in results:
            return replace(results[case], side=side, process=number)
        failure = failure or Failure("skipped", "the command did not report this case")
        hardware = next((found[case].hardware for found, _ in self._runs.values() if case in found), "")
        return Result(
            case=case,
            hardware=hardware,
            status=failure.status,
            reason=failure.reason,
            log=failure.log,
            side=side,
            process=number,
        )

    def _run(self, side: str, number: int) -> tuple[dict[Case, Result], Failure | None]:
        if (side, number) not in self._runs:
            failure = None
            try:
                results = command_results(self._config, self._suite, self._environments[side], self._profile)
            except Unfinished as unfinished:
                failure, results = unfinished, unfinished.results
            self._runs[side, number] = {result.case: result for result in results}, failure
        return self._runs[side, number]
