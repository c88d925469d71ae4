"""TorchBench's metrics-TIME.json, as its userbenchmarks write it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Source
from nightbench.formats.words import failure, settings, typed
from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY

NAME = "TorchBench metrics JSON"
# What it calls GB is a count of MiB divided by 1024.
_METRICS = {
    "latency": (LATENCY, "ms"),
    "latencies": (LATENCY, "ms"),
    "gpu_peak_mem": (PEAK_MEMORY, "GiB"),
    "gmem": (PEAK_MEMORY, "GiB"),
    "cpu_peak_mem": ("peak_host_memory", "GiB"),
    "cmem": ("peak_host_memory", "GiB"),
    "throughput": ("throughput", "samples/s"),
    "throughputs": ("throughput", "samples/s"),
    "pt2_compilation_time": (COMPILE_TIME, "s"),
    "pt2_graph_breaks": ("graph_breaks", "count"),
}
_SHORT_KEY = re.compile(r"(?P<model>.+)-(?P<test>eval|train)_(?P<metric>.+)")
_FLAGS = {"torchdynamo": "backend", "precision": "dtype"}


def recognises(keys: Collection[str]) -> bool:
    return "environ" in keys and "metrics" in keys


def read(source: Source) -> Iterator[Row]:
    stamp = re.search(r"(?<!\d)20\d{12}(?!\d)", source.path.name)
    for record in source.each(source.records):
        environ = fields.table(record, "environ")
        context = settings({"userbenchmark": record.get("name"), "torch": environ.get("pytorch_version")})
        source.place = metrics = fields.table(record, "metrics")
        for key, value in metrics.items():
            parts = _parts(key)
            name, device = parts.pop("metric", None), parts.pop("device", None)
            metric, unit = _METRICS.get(name or "", (name, None))
            row = Row(
                suite="torchbench",
                benchmark=parts.pop("model", key),
                params=settings(_params(parts)),
                metric=PEAK_MEMORY if metric == "peak_host_memory" and device == "cpu" else metric,
                unit=unit,
                # The file names the machine's GPU even for cases that ran on its CPU.
                hardware=None if device == "cpu" else fields.text(environ, "device"),
                vague_hardware=device,
                device=device,
                timestamp=source.time(stamp and stamp[0]),
                commit=fields.text(environ, "pytorch_git_version"),
                context=context,
            )
            if isinstance(value, str):
                yield replace(row, **failure(value))
            elif isinstance(value, list):
                yield replace(row, samples=fields.numbers(metrics, key))
            else:
                yield replace(row, value=fields.number(metrics, key))


def _parts(key: str) -> dict[str, str]:
    """From `model=alexnet, test=eval, ..., metric=latencies`, or from `alexnet-eval_latency`."""
    if key.startswith("model="):
        return dict(part.split("=", 1) for part in re.split(r", (?=\w+=)", key))
    return match.groupdict() if (match := _SHORT_KEY.fullmatch(key)) else {}


def _params(parts: dict[str, str]) -> dict[str, Any]:
    params: dict[str, Any] = {"backend": "eager"} if "extra_args" in parts else {}
    words = re.sub(r"""[\[\]'"]|,(?= )""", "", parts.pop("extra_args", ""))
    for argument in filter(None, map(str.strip, re.split(r"(?:^|\s)--", words))):
        flag, *value = re.split(r"[= ]", argument, maxsplit=1)
        params[_FLAGS.get(flag, flag.replace("-", "_"))] = typed(value[0]) if value else True
    names = {"test": "mode", "bs": "batch_size"}
    return params | {names.get(name, name): typed(value) for name, value in parts.items() if value != "None"}
