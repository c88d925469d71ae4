"""Which cases the dashboard plots against a size, and which it ranks on the leaderboard."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nightbench.records import encode_params
from nightbench.report.site_results import Results
from nightbench.report.site_suites import Groups

_RIVALS = ("variant", "provider")
_GENERATION_PHASES = ("prefill", "decode", "generate")  # optimum-benchmark has a case for each


class _Entry(NamedTuple):
    line: str  # the provider, with any settings that the baseline does not have
    params: dict[str, Any]  # the rest


def sweeps(groups: Groups) -> list[dict[str, Any]]:
    """A panel for each set of cases that differ only in their provider and in one number."""
    kernels: dict[tuple[str, str, str], dict[int, _Entry]] = {}
    for group, members in groups:
        for number, one in members.items():
            if rivals := [str(one.case.params[name]) for name in _RIVALS if name in one.case.params]:
                paired = json.loads(one.key[1].removeprefix(one.case.benchmark))
                params = {name: value for name, value in paired.items() if name not in _RIVALS}
                entry = _Entry(one.backend if group.baseline else rivals[0], params)
                kernels.setdefault((group.suite, one.case.benchmark, group.hardware), {})[number] = entry
    return [
        {"suite": suite, "benchmark": benchmark, "hardware": hardware} | panel
        for (suite, benchmark, hardware), entries in sorted(kernels.items())
        for panel in _panels(entries)
    ]


def leaderboard(results: Results) -> list[int]:
    """The cases that generate text."""
    timed = zip(results.history.series, results.case_of.tolist(), strict=True)
    cases = {case for series, case in timed if series.metric == "time_to_first_token"}
    return [n for n, case in enumerate(results.decoded) if n in cases or case.params.get("phase") in _GENERATION_PHASES]


def _panels(entries: Mapping[int, _Entry]) -> list[dict[str, Any]]:
    def fixed(entry: _Entry, across: str) -> dict[str, Any]:
        return {name: value for name, value in entry.params.items() if name != across}

    sizes: dict[tuple[str, str], set[float]] = {}
    curves: dict[int, list[tuple[str, str]]] = {}
    for number, entry in entries.items():
        for name, value in entry.params.items():
            if type(value) in (int, float) and math.isfinite(value):
                curve = name, encode_params(fixed(entry, name))
                sizes.setdefault(curve, set()).add(value)
                curves.setdefault(number, []).append(curve)
    panels: dict[tuple[str, str], dict[str, Any]] = {}
    for number, entry in entries.items():
        # A case goes with the longest curve that it lies on.
        longest = max(curves.get(number, ()), key=lambda curve: len(sizes[curve]), default=None)
        across = longest[0] if longest and len(sizes[longest]) > 1 else ""
        rest = fixed(entry, across)
        blank = {"across": across, "fixed": [[name, str(value)] for name, value in rest.items()], "points": []}
        panel = panels.setdefault((across, encode_params(rest)), blank)
        panel["points"].append([entry.params.get(across), entry.line, number])
    return sorted(panels.values(), key=lambda panel: not panel["across"])
