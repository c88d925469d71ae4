"""Records of PyTorch's benchmark database, schema v3, in and out."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Entry, Source
from nightbench.formats.units import parse_unit
from nightbench.formats.words import failure, settings, typed
from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY, Better, Status

NAME = "PyTorch v3 records"
# Free text and the addresses of one run's machines, which would start a new series each time.
_NOT_PARAMS = ("description", "device", "arch", "benchmark_config", "args", "failure_type", "job_conclusion")
_UNIT_IN_NAME = re.compile(r".*\((.+)\)|.*_([mun]s|s|seconds|[kmg]i?b|bytes)", re.IGNORECASE)
_MODES = {"eval": "inference", "train": "training"}


def recognises(keys: Collection[str]) -> bool:
    return "benchmark" in keys and "metric" in keys


def read(source: Source) -> Iterator[Row]:
    for record in source.each(source.records):
        benchmark, model, metric = (fields.table(record, key) for key in ("benchmark", "model", "metric"))
        if not (benchmark or model or metric):
            continue
        about, extra = fields.table(benchmark, "extra_info"), fields.table(metric, "extra_info")
        name, suite = fields.required_text(metric, "name"), fields.required_text(benchmark, "name")
        device = fields.text(about, "device")
        row = Row(
            suite=suite,
            benchmark=fields.text(model, "name") or suite,
            params=_params(record),
            metric=name,
            unit=_unit(name, extra),
            better=extra["better"] if extra.get("better") in get_args(Better) else None,
            hardware=_hardware(source, record, device),
            vague_hardware=fields.text(about, "arch") or device,
            device=device,
            timestamp=source.time(record.get("timestamp")),
            commit=fields.text(record, "head_sha"),
            branch=(fields.text(record, "head_branch") or "").removeprefix("refs/heads/") or None,
            label=fields.text(about, "nightbench_label"),
        )
        status: Any = extra.get("status")
        # The dynamo benchmarks put their verdicts here, since benchmark_values can only hold numbers.
        verdicts = [] if metric.get("benchmark_values") else fields.items(extra, "benchmark_values")
        if status in get_args(Status) and status != "ok":
            yield replace(row, status=status, reason=fields.text(extra, "reason"))
        elif verdicts:
            yield replace(row, value=1) if verdicts[0] == "pass" else replace(row, **failure(str(verdicts[0])))
        else:
            yield replace(row, samples=fields.numbers(metric, "benchmark_values"))


def record_of(row: Mapping[str, Any]) -> Entry:
    """The record for a row of `results`. What the schema has no field for is in extra_info, whose values are text."""
    params = json.loads(row["params"])
    mode, dtype, backend = (str(params.get(name, "")) for name in ("mode", "dtype", "backend"))
    about = {"device": row["device"], "arch": row["hardware"], "nightbench_label": row["label"]}
    of_metric = {name: row[name] for name in ("unit", "better", "status", "reason")}
    return {
        "timestamp": row["seconds"],
        "schema_version": "v3",
        "name": row["suite"],
        "head_branch": row["branch"] or "",
        "head_sha": row["commit"] or "",
        "runners": [{"name": row["hardware"]}],
        "benchmark": {
            "name": row["suite"],
            "mode": _MODES.get(mode, mode),
            "dtype": dtype,
            "extra_info": {name: value for name, value in about.items() if value}
            | {"nightbench_params": row["params"]},
        },
        "model": {
            "name": row["benchmark"],
            "backend": backend,
            "extra_info": {name: str(value) for name, value in params.items()},
        },
        "metric": {
            "name": row["metric"],
            "benchmark_values": [] if row["value"] is None else [row["value"]],
            "extra_info": {name: value for name, value in of_metric.items() if value is not None},
        },
    }


def _params(record: Entry) -> dict[str, Any]:
    benchmark, model, metric = (fields.table(record, key) for key in ("benchmark", "model", "metric"))
    extra = fields.table(benchmark, "extra_info") | fields.table(model, "extra_info")
    if exact := fields.text(extra, "nightbench_params"):
        return fields.embedded_object(exact, "nightbench_params")
    params = {name: typed(value) if isinstance(value, str) else value for name, value in extra.items()}
    params |= {"mode": benchmark.get("mode"), "dtype": benchmark.get("dtype"), "backend": model.get("backend")}
    params |= {"method": fields.table(metric, "extra_info").get("method"), "inputs": record.get("inputs")}
    return dict(settings({name: value for name, value in params.items() if name not in _NOT_PARAMS}))


def _unit(name: str, extra: Entry) -> str | None:
    """The schema has no field for it. A metric that states none is a plain number, unless it must have one."""
    if unit := fields.text(extra, "unit"):
        return unit
    if (match := _UNIT_IN_NAME.fullmatch(name)) and not re.search(r"_per_[a-z]+$", name):
        unit = match[1] or match[2]
        if parse_unit(unit).known:
            return unit
    return None if name in (LATENCY, COMPILE_TIME, PEAK_MEMORY) else ""


def _hardware(source: Source, record: Entry, device: str | None) -> str | None:
    runner = next(source.each(fields.items(record, "runners")), {})
    source.place = record
    gpu = None if device == "cpu" else fields.text(runner, "gpu_info")
    # On a CI machine, which has cpu_info, the name is the host's.
    if cpu := fields.text(runner, "cpu_info"):
        return gpu or fields.text(runner, "type") or cpu
    return gpu or fields.text(runner, "name") or fields.text(runner, "type")
