"""The CSV of PyTorch's benchmarks/dynamo, for performance or for accuracy."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from nightbench.formats.rows import Row
from nightbench.formats.source import Source
from nightbench.formats.words import failure, settings
from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY, Better

NAME = "dynamo benchmarks CSV"
_METRICS: dict[str, tuple[str, str, Better]] = {
    "abs_latency": (LATENCY, "ms", "lower"),
    "speedup": ("speedup", "x", "higher"),
    "compilation_latency": (COMPILE_TIME, "s", "lower"),
    "dynamo_peak_mem": (PEAK_MEMORY, "GB", "lower"),
    "eager_peak_mem": ("eager_peak_memory", "GB", "lower"),
    "compression_ratio": ("compression_ratio", "x", "higher"),
    "calls_captured": ("calls_captured", "count", "higher"),
    "unique_graphs": ("unique_graphs", "count", "lower"),
    "graph_breaks": ("graph_breaks", "count", "lower"),
    "unique_graph_breaks": ("unique_graph_breaks", "count", "lower"),
}
# Only the file's name says what was run, as in inductor_timm_models_amp_training_cuda_performance.csv.
_IN_NAME = {
    "backend": r"(?:aot_)?inductor(?:_no_cudagraphs|_with_cudagraphs|_dynamic|_cpp_wrapper|_max_autotune|_freezing)*"
    r"|(?:aot_)?eager|cudagraphs|openxla",
    "suite": "torchbench|huggingface|timm_models",
    "dtype": "amp(?:_bf16|_fp16)?|bfloat16|float16|float32|quant",
    "mode": "training|inference",
}


def recognises(columns: Collection[str]) -> bool:
    return "dev" in columns and "name" in columns and any(name in columns for name in ("accuracy", *_METRICS))


def read(source: Source) -> Iterator[Row]:
    named = {
        name: match[0]
        for name, pattern in _IN_NAME.items()
        if (match := re.search(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", source.path.stem))
    }
    for cells in source.table():
        params = named | {name: cells[name] for name in (*_IN_NAME, "tag") if cells.get(name)}
        row = Row(
            suite=params.pop("suite", "dynamo"),
            benchmark=cells["name"],
            params=settings(params | {"batch_size": int(source.number(cells.get("batch_size")) or 0) or None}),
            metric=LATENCY,
            unit="ms",
            vague_hardware=cells["dev"],
            device=cells["dev"],
        )
        if "accuracy" in cells:
            row = replace(row, metric="accuracy", unit="", better="higher")
            yield replace(row, value=1) if cells["accuracy"] == "pass" else replace(row, **failure(cells["accuracy"]))
            continue
        # A failure is a row of zeros, or has a word in place of the speedup.
        verdict = cells.get("speedup") or cells.get("abs_latency") or "0"
        if verdict[0].isalpha() or not source.number(verdict):
            yield replace(row, **failure(verdict if verdict[0].isalpha() else "the row holds only zeros"))
            continue
        for column, (metric, unit, better) in _METRICS.items():
            value = source.number(cells.get(column))
            if value or (value == 0 and unit == "count"):
                yield replace(row, metric=metric, unit=unit, better=better, value=value)
