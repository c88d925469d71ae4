"""What the gate's policy says about one metric of one case."""

from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, Self

from nightbench.config.gate import GateConfig, Limit, Selection, Waiver
from nightbench.records import (
    COMPILE_TIME,
    PEAK_RESERVED_MEMORY,
    WARM_COMPILE_TIME,
    Case,
    Metric,
    Result,
)

Kind = Literal["time", "memory", "compile", "other"]
GEOMEAN = "geomean"  # the metric by which a waiver names a suite's geomean
_KEYS: dict[Kind, str] = {
    "time": "max_slowdown",
    "memory": "max_memory_growth",
    "compile": "max_compile_slowdown",
    "other": "max_slowdown",
}


class Subject(NamedTuple):
    """What limits and waivers select. A whole suite has no case, and a whole case no metric."""

    suite: str
    places: tuple[str, ...]  # the hardware's name, the worker's tag and the kind of device
    case: Case | None = None
    metric: str = ""

    @classmethod
    def of(cls, result: Result, metric: str = "") -> Self:
        return cls(result.case.suite, (result.hardware, result.worker, result.device or ""), result.case, metric)

    def is_on(self, hardware: str) -> bool:
        """Whole words only, so that an A10 does not stand in for an A100."""
        pattern = hardware.lower().replace("[", "[[]")
        return any(fnmatchcase(f" {place.lower()} ", f"*[!a-z0-9]{pattern}[!a-z0-9]*") for place in self.places)


@dataclass(frozen=True)
class Rule:
    kind: Kind
    limit: float
    floor: float = 0.0  # a change of no more than this, in the metric's unit, is within any limit


def kind_of(metric: Metric) -> Kind:
    if metric.name in (COMPILE_TIME, WARM_COMPILE_TIME):
        return "compile"
    if metric.unit == "B":
        return "memory"
    return "time" if metric.unit == "s" or metric.unit.endswith("/s") else "other"


def selects(selection: Selection, subject: Subject) -> bool:
    return (
        (not selection.suite or fnmatchcase(subject.suite.lower(), selection.suite.lower()))
        and (not selection.metric or fnmatchcase(subject.metric.lower(), selection.metric.lower()))
        and (not selection.hardware or subject.is_on(selection.hardware))
        and (not selection.pattern or bool(subject.case and subject.case.matches(selection.pattern)))
    )


class Policy:
    def __init__(self, settings: GateConfig, today: date) -> None:
        self.settings = settings
        self.today = today
        self._matched: set[Limit] = set()

    def rules(self, result: Result) -> dict[str, Rule]:
        """A case's judged metrics: time and memory, or all if it has neither, and any that a limit names."""
        usual = [metric.name for metric in result.metrics if _is_usual(metric, result)]
        usual = usual or [metric.name for metric in result.metrics if kind_of(metric) != "compile"]
        rules = {}
        for metric in result.metrics:
            kind, limits = kind_of(metric), self._limits(Subject.of(result, metric.name))
            limit = _last(limits, _KEYS[kind], getattr(self.settings, _KEYS[kind]))
            # Where a limit names the metric, `max_slowdown` is its limit whatever the metric's kind.
            named = [one for one in limits if one.metric]
            limit = _last(named, _KEYS[kind], _last(named, "max_slowdown", limit))
            asked = any(getattr(one, key) is not None for one in named for key in (_KEYS[kind], "max_slowdown"))
            judged = asked or metric.name in usual or metric.name == COMPILE_TIME
            if judged and limit is not None and not _last(limits, "ignore", False):
                rules[metric.name] = Rule(kind, limit, self._floor(kind, result))
        return rules

    def geomean_limit(self, subject: Subject) -> float | None:
        limit: float | None = _last(self._limits(subject), "max_geomean_slowdown", self.settings.max_geomean_slowdown)
        return limit

    def ignores(self, subject: Subject) -> bool:
        return bool(_last(self._limits(subject), "ignore", False))

    def requires(self, subject: Subject) -> bool:
        return bool(_last(self._limits(subject), "required", True)) and not self.ignores(subject)

    def waiver(self, subject: Subject, excuses: Literal["broken", "missing"] | None = None) -> Waiver | None:
        """The waiver in force that excuses this, or by default the one with the widest percentage."""
        valid = [one for one in self.settings.waivers if one.expires >= self.today and selects(one, subject)]
        if excuses:
            return next((one for one in valid if one.bound == excuses), None)
        return max((one for one in valid if isinstance(one.bound, float)), key=lambda one: one.bound, default=None)

    def idle_limits(self) -> list[Limit]:
        """Those that have selected nothing so far, which may be misspelt."""
        return [limit for limit in self.settings.limits if limit not in self._matched]

    def _limits(self, subject: Subject) -> list[Limit]:
        found = [limit for limit in self.settings.limits if selects(limit, subject)]
        self._matched.update(found)
        return found

    def _floor(self, kind: Kind, result: Result) -> float:
        if kind == "memory" and result.device == "cpu":
            return self.settings.min_cpu_memory_growth_mib * 2**20
        return self.settings.min_compile_slowdown if kind == "compile" else 0.0


def _is_usual(metric: Metric, result: Result) -> bool:
    """Reserved memory is the allocator's whim, and the harness's rates only repeat the latency."""
    from_harness = result.code_hash and (result.metric(COMPILE_TIME) or result.metric(WARM_COMPILE_TIME))
    repeats_latency = from_harness and metric.name.endswith("_per_second")
    return kind_of(metric) in ("time", "memory") and metric.name != PEAK_RESERVED_MEMORY and not repeats_latency


def _last(limits: list[Limit], key: str, default: Any) -> Any:
    return next((value for limit in reversed(limits) if (value := getattr(limit, key)) is not None), default)
