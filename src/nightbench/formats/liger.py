"""Liger-Kernel's all_benchmark_data.csv."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from nightbench.formats.fields import embedded_object
from nightbench.formats.rows import Row
from nightbench.formats.source import Source
from nightbench.formats.words import failure, settings
from nightbench.records import LATENCY, PEAK_MEMORY, encode_params

NAME = "Liger CSV"
_CONFIG = "extra_benchmark_config_str"
_METRICS = {"speed": LATENCY, "memory": PEAK_MEMORY}


def recognises(columns: Collection[str]) -> bool:
    return {"kernel_name", "kernel_provider", "metric_name", "x_value", "y_value_50"} <= set(columns)


def read(source: Source) -> Iterator[Row]:
    """Each curve has its own time, so a run is a day's work on one GPU and version, until a case comes round again."""
    rows = [(_row(source, cells), source.place) for cells in source.table()]
    runs: dict[object, tuple[datetime, dict[object, datetime]]] = {}
    for row, source.place in sorted(rows, key=lambda pair: pair[0].context.get("measured_at", "")):
        if time := row.timestamp:
            day = (row.hardware, row.context.get("liger_version"), time.date())
            series = (row.benchmark, encode_params(row.params), row.metric)
            if day not in runs or runs[day][1].get(series, time) != time:
                runs[day] = (time, {})
            runs[day][1][series] = time
            row = replace(row, timestamp=runs[day][0])
        yield row


def _row(source: Source, cells: dict[str, str]) -> Row:
    own = {
        "provider": cells["kernel_provider"],
        "mode": cells.get("kernel_operation_mode"),
        cells.get("x_name") or "x": _size(source, cells["x_value"]),
    }
    config = embedded_object(cells.get(_CONFIG), _CONFIG)
    params = {f"config_{name}" if name in own else name: value for name, value in config.items()} | own
    unit, time = cells.get("metric_unit"), source.time(cells.get("timestamp"))
    value = source.number(cells["y_value_50"])
    context: dict[str, Any] = {"liger_version": cells.get("liger_version"), "measured_at": time and time.isoformat()}
    row = Row(
        suite="liger",
        benchmark=cells["kernel_name"],
        params=settings(params),
        metric=_METRICS.get(cells["metric_name"], cells["metric_name"]),
        unit="MiB" if unit == "MB" else unit or None,
        value=value,
        hardware=cells.get("gpu_name"),
        timestamp=time,
        context={name: item for name, item in context.items() if item},
    )
    return replace(row, **failure(cells["y_value_50"])) if value is None else row


def _size(source: Source, text: str) -> str | float:
    """It can also be a model's name."""
    number = None if re.search(r"[^\W\d]", text) else source.number(text)
    return text if number is None else int(number) if number.is_integer() else number
