"""The JSON lines of pytorch/xla's experiment_runner.py."""

import statistics
from collections.abc import Collection, Iterator
from dataclasses import replace

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Entry, Source
from nightbench.formats.words import failure, settings
from nightbench.records import COMPILE_TIME, LATENCY

NAME = "pytorch/xla JSONL"
_WARMUP = 3  # as in its own reports: the first sample compiles, and the next two fill caches
_TIMES = {"per_iter_cpu_time_s": "cpu_time", "per_iter_cuda_time_s": "cuda_time", "trace_per_iter_time": "trace_time"}


def recognises(keys: Collection[str]) -> bool:
    return "experiment" in keys and "model" in keys


def read(source: Source) -> Iterator[Row]:
    for record in source.each(source.records):
        metrics = fields.table(record, "metrics")
        row = case_of(source, record | fields.table(record, "model") | fields.table(record, "experiment"))
        steps = fields.number(record, "iterations_per_run") or 1
        totals = fields.numbers(metrics, "total_time")
        error = fields.text(metrics, "error")
        if fields.text(record, "verification_code") == "FAIL":
            yield replace(row, status="incorrect", reason="its output differs from eager mode's")
        elif error or not totals:
            yield replace(row, **failure(error or "no time was recorded"))
        elif len(totals) == 1 and (row.params["backend"] != "eager"):
            yield replace(row, warmup=totals, status="skipped", reason="its only sample includes compilation")
        else:
            yield _timed(row, [total / steps for total in totals])
            if row.params["backend"] != "eager":
                yield replace(row, metric=COMPILE_TIME, value=max(totals[0] - statistics.median(totals[1:]), 0))
            for key, metric in _TIMES.items():
                if samples := fields.numbers(metrics, key):
                    yield _timed(replace(row, metric=metric), samples)


def case_of(source: Source, entry: Entry) -> Row:
    """The latency's row, as yet without a value."""
    dynamo, xla = (fields.text(entry, key) for key in ("dynamo", "xla"))
    dynamo, xla = (None if name == "None" else name for name in (dynamo, xla))
    params = {
        "backend": dynamo or ("xla_lazy" if xla else "eager"),
        "mode": entry.get("test"),
        "batch_size": entry.get("batch_size"),
        "runtime": None if xla == "PJRT" else xla,
        "xla_flags": entry.get("xla_flags"),
        "torch_xla2": entry.get("torch_xla2"),
    }
    accelerator = fields.text(entry, "accelerator")
    return Row(
        suite=fields.text(entry, "suite_name") or "xla",
        benchmark=fields.required_text(entry, "model_name"),
        params=settings(params),
        metric=LATENCY,
        unit="s",
        hardware=_hardware(fields.text(entry, "accelerator_model") or ""),
        vague_hardware=accelerator,
        device=accelerator,
        timestamp=source.time(entry.get("timestamp")),
    )


def _hardware(text: str) -> str:
    """`One of A, A, ...` is A. Where the machine had several kinds, it is not known which one ran."""
    names = dict.fromkeys(name.strip() for name in text.removeprefix("One of ").split(","))
    return " or ".join(name for name in names if name.strip(".")) if text.startswith("One of ") else text


def _timed(row: Row, samples: list[float]) -> Row:
    warmup = min(_WARMUP, len(samples) - 1)
    return replace(row, samples=samples[warmup:], warmup=samples[:warmup])
