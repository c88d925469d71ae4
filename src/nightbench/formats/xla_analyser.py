"""The CSV of pytorch/xla's result_analyzer.py."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from nightbench.formats.rows import Row
from nightbench.formats.source import Source
from nightbench.formats.words import failure
from nightbench.formats.xla import case_of
from nightbench.records import COMPILE_TIME

NAME = "pytorch/xla analyser CSV"
_TIMES = {
    COMPILE_TIME: ("dynamo_compile_time", "xla_compile_time"),
    "trace_time": ("xla_median_trace_per_iter_time", "median_trace_per_iter_time"),
}


def recognises(columns: Collection[str]) -> bool:
    return "model_name" in columns and "median_total_time" in columns


def read(source: Source) -> Iterator[Row]:
    for cells in source.table():
        batch_size = max(0, source.number(cells.get("batch_size")) or 0)
        row = case_of(source, cells | {"batch_size": int(batch_size) or None})
        total = source.number(cells["median_total_time"])
        if total is None or total <= 0:
            yield replace(row, **failure(cells.get("error_message") or "no time was recorded"))
            continue
        yield replace(row, value=total / (source.number(cells.get("iterations_per_run")) or 1))
        for metric, columns in _TIMES.items():
            # -1 marks a time that does not apply to the backend.
            if times := [time for column in columns if (time := source.number(cells.get(column))) and time > 0]:
                yield replace(row, metric=metric, value=times[0])
