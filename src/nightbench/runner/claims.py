"""Lets several workers measure one suite without measuring a case twice.

The flow opens a round and asks every worker of the kind to join it. Each takes the longest case that nobody has
claimed. A case whose worker died stays claimed, and waits for the next round.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from nightbench.paths import digest
from nightbench.records import Case
from nightbench.runner.runs import Job
from nightbench.store import Store
from nightbench.store.recent import durations
from nightbench.store.shared import SharedStore

_OPEN = "open"
_DURATIONS = "durations"


class Claims:
    """Without a round, every case is ours."""

    def take(self, case: Case) -> bool:
        return True

    def take_plan(self) -> bool:
        return True

    def are_valid(self) -> bool:
        """False once the flow has given the work to others, or has ended."""
        return True

    def durations(self, store: Store, suite: str) -> dict[Case, float]:
        return durations(store, suite)

    def in_order(self, cases: list[Case], seconds: dict[Case, float], devices: int) -> list[Case]:
        """Longest first evens out several devices. One device keeps the suite's own order."""
        return _longest_first(cases, seconds) if devices > 1 else cases


class Round(Claims):
    def __init__(self, store: SharedStore, name: str) -> None:
        self._store, self.name = store, name
        self._token = secrets.token_bytes(8)

    def take(self, case: Case) -> bool:
        return self._take(digest(case.key))

    def take_plan(self) -> bool:
        return self._take("plan")

    def are_valid(self) -> bool:
        return self._store.is_claimed(f"{self.name}/{_OPEN}")

    def durations(self, store: Store, suite: str) -> dict[Case, float]:
        """As the flow has left them, so that no worker downloads the history."""
        left = json.loads(self._store.claim(f"{self.name}/{_DURATIONS}", b"[]"))
        return {Case.decode(*key): seconds for key, seconds in left}

    def in_order(self, cases: list[Case], seconds: dict[Case, float], devices: int) -> list[Case]:
        """A case that an earlier round began goes last, in case it is what brought the worker down."""
        of_job = self._store.claims(self.name.rpartition("/")[0])
        begun = {name.rpartition("/")[2] for name in of_job if not name.startswith(self.name)}
        return sorted(_longest_first(cases, seconds), key=lambda case: digest(case.key) in begun)

    def _take(self, name: str) -> bool:
        return self._store.claim(f"{self.name}/{name}", self._token) == self._token


@contextmanager
def new_round(store: SharedStore, run_id: str, job: Job) -> Iterator[str]:
    """Yield the name of a round that is the job's only open one."""
    folder = f"{run_id}/{digest(job.key)}"
    name = f"{folder}/{secrets.token_hex(4)}"
    store.release([claim for claim in store.claims(folder) if claim.endswith(f"/{_OPEN}")])
    past = [(case.key, seconds) for case, seconds in durations(store, job.suite).items()]
    store.claim(f"{name}/{_DURATIONS}", json.dumps(past).encode())
    store.claim(f"{name}/{_OPEN}", b"open")
    try:
        yield name
    finally:
        store.release([f"{name}/{_OPEN}"])


def _longest_first(cases: list[Case], seconds: dict[Case, float]) -> list[Case]:
    """A new case may be the longest, and costs least if it starts early."""
    return sorted(cases, key=lambda case: -seconds.get(case, float("inf")))
