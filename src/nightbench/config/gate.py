"""[gate], with its [[gate.limits]] and [[gate.waivers]]."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from nightbench.config.base import Fraction, Seconds, Section, Strings, lowered, parse_fraction


def _parse_bound(value: Any) -> Any:
    if lowered(value) in ("broken", "missing"):
        return lowered(value)
    try:
        return parse_fraction(value)
    except ValueError:
        raise ValueError(
            f'{value!r} is not a bound. Write a percentage such as "20%", "broken" or "missing".'
        ) from None


def _parse_date(value: Any) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"{value!r} is not a date. Write it as year-month-day, such as 2030-12-31.") from None


def _require_list(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("there can be several of these, so the heading takes double brackets, as in [[gate.waivers]].")
    return value


Text = Annotated[str, Field(min_length=1)]


class Selection(Section):
    """What a limit or a waiver applies to. A key that is left out selects everything."""

    suite: Text | None = None
    pattern: Text | None = None
    metric: Text | None = None
    hardware: Text | None = None

    @property
    def covers(self) -> str:
        given = ((name, getattr(self, name)) for name in Selection.model_fields)
        return ", ".join(f"{name} {value}" for name, value in given if value)

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not self.covers:
            raise ValueError("say what it applies to, with `suite`, `pattern`, `metric` or `hardware`.")
        return self


class Limit(Selection):
    max_slowdown: Fraction | None = None
    max_memory_growth: Fraction | None = None
    max_compile_slowdown: Fraction | None = None
    max_geomean_slowdown: Fraction | None = None
    required: bool | None = None
    ignore: bool | None = None

    @model_validator(mode="after")
    def _geomean_is_of_suites(self) -> Self:
        if self.pattern and self.max_geomean_slowdown is not None:
            raise ValueError("a geomean is of a whole suite, so `max_geomean_slowdown` does not go with `pattern`.")
        return self


class Waiver(Selection):
    reason: Text
    owner: Text
    bound: Annotated[float | Literal["broken", "missing"], BeforeValidator(_parse_bound)]
    expires: Annotated[date, BeforeValidator(_parse_date)]  # the last day on which it counts, in UTC


class GateConfig(Section):
    max_slowdown: Fraction = 0.05
    max_memory_growth: Fraction = 0.05
    # Judging it makes a release compile each case afresh in every process, so it has to be asked for.
    max_compile_slowdown: Fraction | None = None
    max_geomean_slowdown: Fraction | None = None  # by default, the geomean of the cases' own limits
    min_cpu_memory_growth_mib: NonNegativeFloat = 4.0
    min_compile_slowdown: Seconds = 0.5
    required_suites: Strings = []
    required_hardware: Strings = []
    budget: Seconds = 3600  # for each suite on each kind of worker
    limits: Annotated[list[Limit], BeforeValidator(_require_list)] = []
    waivers: Annotated[list[Waiver], BeforeValidator(_require_list)] = []
