"""The JSON of pytest-benchmark's --benchmark-json and --benchmark-save."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from nightbench.formats import fields
from nightbench.formats.rows import Row
from nightbench.formats.source import Entry, Source
from nightbench.formats.words import settings
from nightbench.records import LATENCY, PEAK_MEMORY, Params

NAME = "pytest-benchmark JSON"
_THUNDER_MEMORY = "max_allocated_memory_MB"  # in units of 2^20 bytes
# Thunder's executors, as its tests' ids name them.
_EXECUTOR = re.compile(r"(?<=[\[-])(torch|inductor|eager|thunder)[\w.+]*(?=[\]-])")
_BACKENDS = {"torch": "eager", "torch.compile": "inductor"}


def recognises(keys: Collection[str]) -> bool:
    return "machine_info" in keys and "benchmarks" in keys


def read(source: Source) -> Iterator[Row]:
    for record in source.each(source.records):
        machine, commit = fields.table(record, "machine_info"), fields.table(record, "commit_info")
        cpu = fields.table(machine, "cpu")
        revision, branch = fields.text(commit, "id"), fields.text(commit, "branch") or ""
        shared = Row(
            suite="pytest",
            benchmark="",
            metric=LATENCY,
            unit="s",
            # It names the CPU even if the work ran on a GPU, so --hardware comes first.
            vague_hardware=fields.text(cpu, "brand_raw")
            or fields.text(cpu, "brand")
            or fields.text(machine, "machine"),
            timestamp=source.time(record.get("datetime")),
            commit=None if revision in ("unversioned", "unknown") else revision,
            branch=None if branch.startswith("(") else branch or None,
            context=settings({"python": machine.get("python_version")}),
        )
        for entry in source.each(fields.items(record, "benchmarks")):
            stats, extra = fields.table(entry, "stats"), fields.table(entry, "extra_info")
            benchmark, params = _case(entry)
            row = replace(shared, benchmark=benchmark, params=params)
            # The median is the file's own, since people cut the samples short to keep the file small.
            samples = fields.items(stats, "data")
            yield replace(
                row, value=fields.number(stats, "median"), samples=samples if fields.are_numbers(samples) else ()
            )
            if memory := fields.number(extra, _THUNDER_MEMORY):
                yield replace(row, metric=PEAK_MEMORY, unit="MiB", value=memory)


def _case(entry: Entry) -> tuple[str, Params]:
    """Plain parameters are kept as such. Objects are written with their addresses, so the test's id stands for them."""
    name = fields.text(entry, "fullname") or fields.required_text(entry, "name")
    params: dict[str, Any] = fields.table(entry, "params")
    if params and all(map(_is_plain, params.values())):
        return name.partition("[")[0], params
    if "executor" in params and (match := _EXECUTOR.search(name, name.find("["))):
        backend = _BACKENDS.get(match[0], match[0])
        rest = name[: match.start()] + name[match.end() :]
        return re.sub(r"(?<=[\[-])-(?!.*\[)|-(?=\]$)|\[\]$", "", rest), {"backend": backend}
    return name, {}


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return not re.match(r"UNSERIALIZABLE\[", value)
    return not isinstance(value, dict | list)
