"""Measures a suite's missing cases on this machine, and stores each as it ends."""

from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from nightbench.config.loading import Config
from nightbench.records import SETUP, Case
from nightbench.runner import machine
from nightbench.runner.cases import measure_case
from nightbench.runner.claims import Claims
from nightbench.runner.coverage import plan_note, planned_cases
from nightbench.runner.environments import Environments
from nightbench.runner.host import Host, slots_for
from nightbench.runner.infrastructure import lacked_disk
from nightbench.runner.lockfile import Lock
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.runner.runs import Job, Request, lock_for, record_setup_failure, setup_result
from nightbench.store import RunRecords, Store
lazy from nightbench.runner.command import run_command

_MOST_ATTEMPTS = 3  # at a case that keeps being disturbed


@contextmanager
def open_host(config: Config, suite: str, lock: Lock) -> Iterator[Host]:
    """The suite in the lock's environment, on the first device that suits it, with its cases listed."""
    slot = slots_for(config.suites[suite])[0]
    with Environments(config).built(lock) as environment, Host(config, suite, environment, slot) as host:
        host.settle()
        yield host


def measure_suite(
    config: Config,
    store: Store,
    run_id: str,
    job: Job,
    progress: Progress,
    only: Collection[Case] | None = None,
    claims: Claims | None = None,
) -> Failure | None:
    """Measure the job's planned cases that have no outcome yet, or `only` those of them, as far as `claims` allow.

    Its first caller stores the plan, so an empty `only` just plans. What goes wrong with a case is recorded, and what
    stops the suite is recorded and returned. Trouble with the store or the locks is raised.
    """
    records = store.read_run(run_id)
    suite = config.suites[job.suite]
    claims = claims or Claims()
    if (planned_cases(records, job) is not None and not _remaining(records, job, only)) or not claims.are_valid():
        return None
    progress.say(f"Loading the suite '{job.suite}'")
    try:
        lock = lock_for(config, store, records, suite.environment)
        if suite.command:
            with Environments(config).built(lock) as environment:
                run_command(config, store, records, job, environment, progress)
        else:
            with open_host(config, job.suite, lock) as host:
                if planned_cases(records, job) is None:
                    cases = host.listing.select(records.run.profile, Request.of(records).pattern)
                    records.notes.append(plan_note(job, cases, suite.side_by_side))
                    if claims.take_plan():
                        store.add(records.run, records.notes[-1])
                _Sweep(config, store, records, job, progress, claims).measure(host, _remaining(records, job, only))
    except Failure as failure:
        progress.finished(*record_setup_failure(store, records, [job], failure))
        return failure
    if any((result.case, result.worker) == (Case(job.suite, SETUP), job.worker) for result in records.results):
        store.add(records.run, setup_result(records, job, None))
    return None


def _remaining(records: RunRecords, job: Job, only: Collection[Case] | None) -> list[Case]:
    done = {result.case for result in records.tracked() if result.worker == job.worker}
    wanted = None if only is None else set(only)
    return [
        case for case in planned_cases(records, job) or () if case not in done and (wanted is None or case in wanted)
    ]


class _Sweep:
    """Each of the machine's devices takes the next case as it comes free."""

    def __init__(
        self, config: Config, store: Store, records: RunRecords, job: Job, progress: Progress, claims: Claims
    ) -> None:
        self._claims = claims
        self._full_disk: Failure | None = None
        self._config, self._store, self._run, self._job, self._progress = config, store, records.run, job, progress
        self._queue: deque[Case] = deque()

    def measure(self, first: Host, cases: list[Case]) -> None:
        if unknown := [case for case in cases if case not in first.listing.cases]:
            raise Failure("failed", f"The suite no longer has the planned case {unknown[0].name}. Start a new run.")
        past = self._claims.durations(self._store, self._job.suite) if cases else {}
        self._progress.expect({case: past.get(case) for case in cases})
        others = machine.slots(first.slot.kind)[1 : len(cases)]
        self._queue.extend(self._claims.in_order(cases, past, 1 + len(others)))

        def help_out(slot: machine.Slot) -> None:
            with Host(self._config, first.name, first.environment, slot) as host:
                try:
                    with machine.hold(slot):
                        trouble = None if host.listing == first.listing else "it has other cases or another name"
                except Failure as failure:
                    trouble = failure.reason
                if trouble:
                    self._progress.say(f"{slot.id} leaves its share to the other devices: {trouble}")
                else:
                    self._drain(host)

        with ThreadPoolExecutor(len(others) or 1) as pool:
            helpers = [pool.submit(help_out, slot) for slot in others]
            try:
                self._drain(first)
            finally:
                self._queue.clear()
            for helper in helpers:
                helper.result()
        if self._full_disk:
            raise self._full_disk

    def _drain(self, host: Host) -> None:
        while True:
            try:
                case = self._queue.popleft()
            except IndexError:
                return
            if self._claims.take(case) and not self._measure_one(host, case):
                return

    def _measure_one(self, host: Host, case: Case) -> bool:
        """Whether to go on."""
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            with machine.hold(host.slot) as locks:
                result, disturbed = measure_case(host, case, locks, worker=self._job.worker, attempt=attempt)
            if not self._claims.are_valid():
                return False
            if lacked_disk(result):
                # It is not the benchmark's failure, so the case stays missing, for another attempt.
                why = f"The disk of {result.host} was full in {case.name}: {result.reason}"
                self._full_disk = Failure("failed", why, result.log)
                return True
            self._store.add(self._run, replace(result, reason=f"disturbed: {disturbed}") if disturbed else result)
            if not disturbed or attempt == _MOST_ATTEMPTS:
                break
            self._progress.say(f"Measuring {case.name} again: {disturbed}")
        self._progress.finished(result)
        return True
