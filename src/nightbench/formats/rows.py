"""What a reader yields, and what the user may add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal

from nightbench.records import Better, Params, Status

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True, kw_only=True)
class Supplied:
    """What files may lack. A file's own time, commit, hardware, parameters and units come first."""

    label: str | None = None
    suite: str | None = None
    time: datetime | None = None
    commit: str | None = None
    hardware: str | None = None
    renamed_hardware: Mapping[str, str] = field(default_factory=dict)
    params: Params = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)  # by metric; "" stands for any
    higher: Sequence[str] = ()  # metrics for which higher is better
    param_columns: Sequence[str] = ()
    ignored_columns: Sequence[str] = ()
    zone: tzinfo = UTC
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None


@dataclass(frozen=True, kw_only=True)
class Row:
    """One metric of one case, in the file's own unit. Without a value, it is the median of the samples."""

    suite: str
    benchmark: str
    params: Params = field(default_factory=dict)
    metric: str | None = None  # named after the unit, if absent
    unit: str | None = None  # None if it is missing, and "" for a plain number
    better: Better | None = None
    value: float | None = None
    samples: Sequence[float] = ()
    warmup: Sequence[float] = ()
    status: Status = "ok"
    reason: str | None = None
    hardware: str | None = None
    vague_hardware: str | None = None  # the little that is known of unnamed hardware
    device: str | None = None
    timestamp: datetime | None = None
    label: str | None = None
    commit: str | None = None
    branch: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
