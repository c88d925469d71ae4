"""Speedups as tables, CSV and JSON."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from nightbench.analysis.speedup import Estimate, Summary
from nightbench.report.speedup_data import Comparison
from nightbench.report.speedup_groups import Request
from nightbench.report.tables import Format, print_json, print_rows
from nightbench.report.text import counted, markdown_text, printable

GEOMEAN = "(geomean)"
PERCENTILES = ("p95", "p50", "p5")


def show(comparisons: Sequence[Comparison], request: Request, output_format: Format) -> None:
    if output_format == "json":
        settings = {"view": request.view, "against": request.against, "metric": request.metric}
        print_json(settings | {"comparisons": [_as_json(one, request) for one in comparisons]})
    elif output_format == "csv":
        rows = [row for one in comparisons for row in _flat_rows(one, request)]
        print_rows(list(rows[0]), [list(row.values()) for row in rows], "csv")
    else:
        markdown = output_format == "markdown"
        escape = markdown_text if markdown else printable
        for index, one in enumerate(comparisons):
            print(f"{chr(10) if index else ''}{'### ' if markdown else ''}{escape(title(one, request))}\n")
            print_rows(*(_by_model(one) if request.view == "latest" else _by_run(one, request)), output_format)
            print("", *(f"{'- ' if markdown else ''}{escape(note)}" for note in notes(one, request)), sep="\n")


def title(comparison: Comparison, request: Request) -> str:
    group = comparison.group
    where = ", ".join(filter(None, [group.suite, group.hardware, group.mode]))
    return f"{where}: {request.metric} against the {request.against} {group.baseline}"


def notes(comparison: Comparison, request: Request) -> list[str]:
    """What the numbers cover, and what they do not."""
    speedups = comparison.speedups
    measured = {one.backend for one in speedups.summaries if one.time}
    shown = {one.backend for one in speedups.summaries if one.geomean}
    numbers = "percentiles" if request.view == "percentiles" else "geomeans"
    if len(speedups.covered) == 1:
        lines = [f"The {numbers} cover one model only."]
    elif speedups.covered:
        lines = [f"All {numbers} cover the same {counted(len(speedups.covered), 'model')}."]
    else:
        lines = [f"There are no {numbers}, since no case has a speedup for each backend. Choose fewer with --backend."]
    lines += [f"Left out: {model} ({reason})." for model, reason in speedups.left_out.items()]
    if absent := [name for name in comparison.backends if name not in measured]:
        lines.append(f"No results: {', '.join(absent)}.")
    if speedups.covered and request.view == "latest":
        lines += [f"No speedups: {name}." for name in comparison.backends if name in measured - shown]
    elif speedups.covered and (gaps := [one for one in speedups.summaries if not one.geomean]):
        lines.append(f"Incomplete, for lack of some of those models: {counted(len(gaps), 'point')}.")
    times = [one.time for one in speedups.models if one.time]
    if times and min(times).date() < max(times).date():
        lines.append(f"The models were last run between {min(times):%Y-%m-%d} and {max(times):%Y-%m-%d}.")
    if comparison.cut_short:
        lines.append(f"These are the last {counted(request.runs, 'run')}. --runs shows more.")
    return lines


def summary_rows(comparison: Comparison, request: Request) -> list[dict[str, Any]]:
    def numbers(one: Summary) -> dict[str, float | None]:
        if request.view == "percentiles":
            return dict(zip(PERCENTILES, one.percentiles or [None] * 3, strict=True))
        return _numbers(one.geomean)

    summaries = comparison.speedups.summaries
    return [{"timestamp": one.time, "run_id": one.run_id, "backend": one.backend, **numbers(one)} for one in summaries]


def model_rows(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {"model": one.model, "timestamp": one.time, "backend": one.backend, **_numbers(one.speedup)}
        | {"status": one.status, "cases": one.cases}
        for one in comparison.speedups.models
    ]


def _group(comparison: Comparison) -> dict[str, str]:
    return {name: getattr(comparison.group, name) for name in ("suite", "hardware", "mode", "baseline")}


def _numbers(estimate: Estimate | None) -> dict[str, float | None]:
    value, error = estimate or (None, math.nan)
    return {"speedup": value, "error": None if math.isnan(error) else error}


def _as_json(comparison: Comparison, request: Request) -> dict[str, Any]:
    summaries = {"percentiles" if request.view == "percentiles" else "geomeans": summary_rows(comparison, request)}
    return {
        **_group(comparison),
        "backends": comparison.backends,
        **({"models": model_rows(comparison)} if request.view == "latest" else {}),
        **summaries,
        "covered": comparison.speedups.covered,
        "left_out": [{"model": model, "reason": reason} for model, reason in comparison.speedups.left_out.items()],
    }


def _flat_rows(comparison: Comparison, request: Request) -> Iterator[dict[str, Any]]:
    group, speedups = _group(comparison), comparison.speedups
    coverage = {"models": len(speedups.covered), "left_out": " ".join(speedups.left_out)}
    models = [group | row | dict.fromkeys(coverage) for row in model_rows(comparison)]
    yield from models
    for row in summary_rows(comparison, request):
        full = group | row | coverage | ({"model": GEOMEAN} if models else {})
        yield {name: full.get(name) for name in models[0]} if models else full


def _by_model(comparison: Comparison) -> tuple[list[str], list[list[Any]]]:
    rows: dict[str, list[Any]] = {}
    for one in comparison.speedups.models:
        rows.setdefault(one.model, [one.model]).append(_cell(one.speedup) or one.status)
    geomeans = [GEOMEAN, *(_cell(one.geomean) for one in comparison.speedups.summaries)]
    return ["model", *comparison.backends], [*rows.values(), geomeans]


def _by_run(comparison: Comparison, request: Request) -> tuple[list[str], list[list[Any]]]:
    rows: dict[tuple[datetime | None, str | None], dict[str, str]] = {}
    for one in comparison.speedups.summaries:
        spread = " / ".join(f"{value:.3f}" for value in one.percentiles or ())
        cell = spread if request.view == "percentiles" else _cell(one.geomean)
        rows.setdefault((one.time, one.run_id), {})[one.backend] = cell or "incomplete"
    suffix = f" {' / '.join(PERCENTILES)}" if request.view == "percentiles" else ""
    columns = ["time (UTC)", *(name + suffix for name in comparison.backends)]
    return columns, [[time, *map(cells.get, comparison.backends)] for (time, _), cells in rows.items()]


def _cell(estimate: Estimate | None) -> str:
    if not estimate:
        return ""
    return f"{estimate.value:#.4g}×" + (f" ± {estimate.error:.2g}" if estimate.error > 0 else "")
