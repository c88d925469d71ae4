"""optimum-benchmark's benchmark.json, or the bare benchmark_report.json."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Entry, Source
from nightbench.formats.words import settings
from nightbench.records import LATENCY, PEAK_MEMORY, PEAK_RESERVED_MEMORY

NAME = "optimum-benchmark JSON"
_SECTIONS = ("load", "load_model", "forward", "generate", "prefill", "decode", "per_token", "call", "overall", "train")
_MEMORY = {
    "max_allocated": PEAK_MEMORY,
    "max_reserved": PEAK_RESERVED_MEMORY,
    "max_process_vram": "peak_process_device_memory",
    "max_ram": "peak_host_memory",
}
_BACKEND_SETTINGS = ("task", "torch_dtype", "dtype", "quantization_scheme", "attn_implementation", "peft_type")


def recognises(keys: Collection[str]) -> bool:
    return "report" in keys or any(name in keys for name in _SECTIONS)


def read(source: Source) -> Iterator[Row]:
    for record in source.each(source.records):
        case = _case(source, fields.table(record, "config"))
        report = fields.table(record, "report") if "report" in record else record
        for name in report:
            source.place = section = fields.table(report, name)
            phase = "load" if name == "load_model" else name
            yield from _measurements(replace(case, params={**case.params, "phase": phase}), section)


def _case(source: Source, config: Entry) -> Row:
    backend, scenario, machine = (fields.table(config, key) for key in ("backend", "scenario", "environment"))
    params: dict[str, Any] = {
        name.removeprefix("torch_"): backend[name] for name in _BACKEND_SETTINGS if backend.get(name)
    }
    params |= fields.table(scenario, "input_shapes") | fields.table(scenario, "generate_kwargs")
    params |= {"backend": backend.get("name"), "mode": scenario.get("name"), "new_tokens": scenario.get("new_tokens")}
    if params["backend"] == "pytorch":
        compiler = fields.table(backend, "torch_compile_config").get("backend", "inductor")
        params["backend"] = compiler if backend.get("torch_compile") else "eager"
    device = fields.text(backend, "device")
    gpus = machine.get("gpu") if isinstance(machine.get("gpu"), list) else [machine.get("gpu")]
    gpu = " or ".join(dict.fromkeys(str(name) for name in gpus or () if name))
    return Row(
        suite="optimum_benchmark",
        # A bare report names no model, but each is written to a folder of its own.
        benchmark=fields.text(backend, "model") or source.path.resolve().parent.name or source.path.stem,
        params=settings(params),
        hardware=fields.text(machine, "cpu") if device == "cpu" else gpu,
        vague_hardware=device,
        device=device,
        context=settings({name: value for name, value in machine.items() if name.endswith("_version")}),
    )


def _measurements(row: Row, section: Entry) -> Iterator[Row]:
    def measured(part: Entry, key: str, metric: str, **more: Any) -> Iterator[Row]:
        if (value := fields.number(part, key)) is not None:
            yield replace(row, metric=metric, value=value, unit=fields.text(part, "unit"), **more)

    if latency := fields.table(section, "latency"):
        samples = fields.numbers(latency, "values")
        value = None if samples else fields.number(latency, "p50") or fields.number(latency, "mean")
        yield replace(row, metric=LATENCY, unit=fields.text(latency, "unit"), samples=samples, value=value)
    yield from measured(fields.table(section, "throughput"), "value", "throughput")
    yield from measured(fields.table(section, "energy"), "total", "energy")
    yield from measured(fields.table(section, "efficiency"), "value", "efficiency", better="higher")
    for key, metric in _MEMORY.items():
        name = PEAK_MEMORY if (key, row.device) == ("max_ram", "cpu") else metric
        yield from measured(fields.table(section, "memory"), key, name)
