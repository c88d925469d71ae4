"""The JSON of Google Benchmark's --benchmark_out."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Entry, Source
from nightbench.formats.words import failure
from nightbench.records import LATENCY

NAME = "Google Benchmark JSON"
_RATES = {"items_per_second": ("throughput", "items/s"), "bytes_per_second": ("bandwidth", "B/s")}


def recognises(keys: Collection[str]) -> bool:
    return "context" in keys and "benchmarks" in keys


def read(source: Source) -> Iterator[Row]:
    for record in source.each(source.records):
        context = fields.table(record, "context")
        timestamp, machine = source.time(context.get("date")), _machine(source, context)
        entries = fields.items(record, "benchmarks")
        # Repetitions become samples. Where only their aggregates were kept, the median or the mean stands in.
        kinds = {(_name(entry), _kind(entry)) for entry in source.each(entries)}
        for entry in source.each(entries):
            name = _name(entry)
            if _kind(entry) != next((kind for kind in ("iteration", "median") if (name, kind) in kinds), "mean"):
                continue
            row = Row(
                suite="google_benchmark",
                benchmark=name,
                metric=LATENCY,
                unit=fields.text(entry, "time_unit"),
                vague_hardware=machine,
                timestamp=timestamp,
            )
            if entry.get("error_occurred"):
                yield replace(row, unit="s", **failure(fields.text(entry, "error_message") or "error"))
            elif entry.get("skipped"):
                yield replace(row, unit="s", status="skipped", reason=fields.text(entry, "skip_message"))
            else:
                yield replace(row, value=fields.number(entry, "real_time"))
                others = _RATES | {"cpu_time": ("cpu_time", row.unit or source.supplied.units.get(LATENCY))}
                for key, (metric, unit) in others.items():
                    if key in entry:
                        yield replace(row, metric=metric, unit=unit, value=fields.number(entry, key))


def _name(entry: Entry) -> str:
    return fields.text(entry, "run_name") or fields.required_text(entry, "name")


def _kind(entry: Entry) -> str:
    return fields.text(entry, "aggregate_name") or "iteration"


def _machine(source: Source, context: Entry) -> str | None:
    """It names no processor. The clock rate changes from run to run, but the cores and the caches do not."""
    cores = fields.number(context, "num_cpus")
    sizes = [fields.number(cache, "size") or 0 for cache in source.each(fields.items(context, "caches"))]
    parts = [f"{cores:.0f} CPUs" if cores else "", f"{max(sizes) / 1024:.0f} KiB cache" if sizes else ""]
    return ", ".join(filter(None, parts)) or None
