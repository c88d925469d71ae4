"""The plain data that every part shares. Standard library only, since measured environments load it too."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

Status = Literal["ok", "failed", "crashed", "timeout", "oom", "incorrect", "skipped"]
Purpose = Literal["tracking", "comparison", "confirmation", "bisection"]
Origin = Literal["run", "nightly", "commit", "release", "import", "compare", "bisect"]
Profile = Literal["nightly", "full"]
Better = Literal["lower", "higher"]
DeviceKind = Literal["cpu", "cuda", "tpu"]
Params = Mapping[str, str | int | float | bool | None]

BROKEN: tuple[Status, ...] = ("failed", "crashed", "timeout", "oom", "incorrect")
SIDES = ("A", "B")  # of a comparison
LATENCY = "latency"
COMPILE_TIME = "compile_time"
WARM_COMPILE_TIME = "warm_compile_time"
PEAK_MEMORY = "peak_memory"
PEAK_RESERVED_MEMORY = "peak_reserved_memory"
# Stands in for a benchmark's name when a whole suite could not start, so that its cases are not even known.
SETUP = "(setup)"


def now() -> datetime:
    return datetime.now(timezone.utc)


def encode_params(params: Params) -> str:
    """The one spelling of a set of parameters, so that equal cases have equal text in the store."""
    return json.dumps(dict(params), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True, eq=False)
class Case:
    """A benchmark with one value for each parameter."""

    suite: str
    benchmark: str
    params: Params = field(default_factory=dict)

    @classmethod
    def decode(cls, suite: str, benchmark: str, params: str) -> Case:
        """The case of a row in the store."""
        return cls(suite, benchmark, json.loads(params))

    @cached_property
    def key(self) -> tuple[str, str, str]:
        return self.suite, self.benchmark, encode_params(self.params)

    @property
    def name(self) -> str:
        """Such as `matmul[dtype=float32,size=256]`."""
        values = ",".join(f"{name}={value}" for name, value in sorted(self.params.items()))
        return f"{self.benchmark}[{values}]" if values else self.benchmark

    def matches(self, pattern: str | None) -> bool:
        """Whether the pattern is this case's name, or each of its words occurs in `suite/name`.

        Case is ignored, and `*` and `?` are wildcards. A word such as `size=256` must match the whole value.
        """
        if not pattern or pattern == self.name:
            return True
        text = f"{self.suite}/{self.name}".lower()
        settings = [f"{name}={value}".lower() for name, value in self.params.items()]

        def occurs(word: str) -> bool:
            glob = word.replace("[", "[[]")
            if re.fullmatch(r"\w+=[^\[\],]*", word):
                return any(fnmatchcase(setting, glob) for setting in settings)
            # A name with its parameters starts at the start, so that `mm[n=1]` does not pick `bmm[n=1]`.
            return fnmatchcase(f"/{text}", f"*/{glob}*" if word.find("[") > 0 else f"*{glob}*")

        return all(occurs(word) for word in pattern.lower().split())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Metric:
    """One measured quantity in a base unit (`s`, `B`, `J`, `tokens/s`), with the raw samples behind it.

    Unless `better` says otherwise, higher is better for a unit that ends in `/s`, and lower for the rest.
    """

    name: str
    value: float
    unit: str
    better: Better | None = None
    samples: Sequence[float] = ()
    warmup: Sequence[float] = ()

    @property
    def direction(self) -> Better:
        return self.better or ("higher" if self.unit.endswith("/s") else "lower")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What became of one case in one process. Without metrics it is stored as one row with a null value."""

    case: Case
    hardware: str
    status: Status
    reason: str | None = None
    metrics: Sequence[Metric] = ()
    log: str | None = None
    device: DeviceKind | None = None
    worker: str = ""  # the kind of worker that the case was sent to; empty without a fleet
    host: str | None = None
    environment: str | None = None  # the id of the lock
    commit: str | None = None  # only where it is not the run's, as on one side of a comparison
    code_hash: str | None = None
    purpose: Purpose = "tracking"
    side: str | None = None
    process: int = 0
    attempt: int = 1
    measured_at: datetime | None = None
    duration: float | None = None  # seconds, with set-up and compilation
    context: Mapping[str, Any] = field(default_factory=dict)  # driver, threads, versions and the like

    def metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One execution of a plan."""

    id: str
    timestamp: datetime
    origin: Origin
    profile: Profile | None = None
    label: str | None = None
    commit: str | None = None
    branch: str | None = None  # the ref that was asked for

    @classmethod
    def begin(cls, origin: Origin, **fields: Any) -> Run:
        started = now()
        return cls(id=f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}", timestamp=started, origin=origin, **fields)


@dataclass(frozen=True)
class Note:
    """Any record but a measurement: a plan, a lock, a finding, a decision, a message sent. The body is JSON."""

    kind: str
    key: str
    body: Any
    written_at: datetime = field(default_factory=now)
