"""The dashboard's files for series and runs. A page loads the catalog, and then only the few that it shows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import duckdb

from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.findings import Finding, Series
from nightbench.analysis.history import Floats, at_columns, last_columns
from nightbench.report.findings import KIND_NAMES, movement, standing
from nightbench.report.reproduce import reproduce_command
from nightbench.report.site_files import Draft
from nightbench.report.site_results import OUTCOMES, Results, newest, series_id, spreads
from nightbench.runner.lockfile import pins_of, version_of
from nightbench.store import overview

_SERIES_IN_A_FILE = 64
_SPARK_POINTS = 30
_SPARK_GAP = 255


def add_catalog(
    draft: Draft,
    connection: duckdb.DuckDBPyConnection,
    results: Results,
    findings: Sequence[Finding],
    details: Mapping[str, str],
) -> str:
    """`details` gives the file of each run that has one."""
    history = results.history
    own_values = np.where(results.own, history.values, np.nan)
    columns, latest = newest(history.values, results.own)
    events = _events(findings)
    versions = {group: draft.add_data("versions", changes) for group, changes in version_changes(results).items()}
    places = {group: place for place, group in enumerate(versions)}
    run_files = _add_runs(draft, connection, results)
    runs = [
        vars(run) | {"release": is_release(run), "onTrack": bool(tracked), "file": file, "details": details.get(run.id)}
        for run, tracked, file in zip(history.runs, results.on_track, run_files, strict=True)
    ]
    cases = [
        [places[one.suite, one.hardware], one.benchmark, [[name, str(value)] for name, value in case.params.items()]]
        for one, case in zip(results.cases, results.decoded, strict=True)
    ]
    metrics: dict[tuple[str, str, str], int] = {}
    described = zip((one.metric for one in history.series), history.units, history.better, strict=True)
    metric_of = np.array([metrics.setdefault(metric, len(metrics)) for metric in described], np.uint32)
    flagged = {series for finding in findings if finding.state == "open" for series in _unrecovered(finding)}
    series = {
        "ids": [series_id(one) for one in history.series],
        "cases": results.case_of.astype(np.uint32),
        "metrics": metric_of,
        "runs": columns.astype(np.int32),
        "values": _single(latest),
        "outcomes": history.statuses[np.arange(len(columns)), columns],
        "spreads": _single(spreads(own_values)),
        "sparks": _sparks(own_values),
        "flagged": np.array([one in flagged or one.whole_case in flagged for one in history.series], np.uint8),
        "files": list(_add_points(draft, results, events)),
        "perFile": _SERIES_IN_A_FILE,
    }
    groups = [[*group, file] for group, file in versions.items()]
    catalog = {"runs": runs, "groups": groups, "cases": cases, "metrics": list(metrics), "outcomes": OUTCOMES}
    return draft.add_data("catalog", catalog | {"series": series})


def version_changes(results: Results) -> dict[tuple[str, str], list[tuple[int, dict[str, str | None]]]]:
    """For each suite and hardware, the runs in which a version changed, with the new versions. None is a removal."""
    columns = {run.id: column for column, run in enumerate(results.history.runs)}
    locked = cache(lambda requirements: {name: version_of(pin) for name, pin in pins_of(requirements).items()})
    changes: dict[tuple[str, str], list[tuple[int, dict[str, str | None]]]] = {}
    last: dict[tuple[str, str], Mapping[str, str]] = {}
    for setting in results.settings:
        group = setting.suite, setting.hardware
        old, own = last.get(group, {}), changes.setdefault(group, [])
        # A night on which every case broke has a lock, but nothing that the cases reported.
        new = (_reported(setting) if setting.context else dict(old)) | locked(setting.requirements)
        if new != old:
            differing = {
                name: new.get(name) for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)
            }
            own.append((columns[setting.run_id], differing))
            last[group] = new
    return changes


def _reported(setting: overview.Setting) -> dict[str, str]:
    context = setting.context
    named = {name.removesuffix("_version"): value for name, value in context.items() if name.endswith("_version")}
    versions = context["versions"] if isinstance(context.get("versions"), dict) else {}
    found = named | {"python": setting.python, "driver": context.get("driver")} | versions
    return {name: str(value) for name, value in found.items() if value}


def _unrecovered(finding: Finding) -> Iterator[Series]:
    return (change.series for change in finding.unrecovered)


def _events(findings: Sequence[Finding]) -> dict[Series, list[dict[str, Any]]]:
    events: dict[Series, list[dict[str, Any]]] = {}
    for finding in findings:
        shared = {"id": finding.id, "kind": KIND_NAMES[finding.kind], "state": standing(finding)}
        for change in finding.changes:
            events.setdefault(change.series, []).append(shared | {"time": change.changed_at, "what": movement(change)})
    return events


def _add_points(draft: Draft, results: Results, events: Mapping[Series, list[dict[str, Any]]]) -> Iterator[str]:
    history = results.history
    commands = cache(lambda case: reproduce_command(results.decoded[case]))
    for start in range(0, len(history.series), _SERIES_IN_A_FILE):
        part = slice(start, start + _SERIES_IN_A_FILE)
        present = history.statuses[part] > 0
        rows, columns = np.nonzero(present)
        codes = history.codes[part][present]
        known = np.flatnonzero(codes)
        edited = known[1:][(np.diff(codes[known]) != 0) & (np.diff(rows[known]) == 0)]
        points = {
            "ends": np.cumsum(present.sum(axis=1)).tolist(),
            "runs": columns.astype(np.uint16),
            "values": _single(history.values[part][present]),
            "outcomes": history.statuses[part][present],
            "edited": edited.tolist(),
            "commands": [commands(case) for case in results.case_of[part].tolist()],
            "params": [one.params for one in history.series[part]],
            "findings": [events.get(one, []) + events.get(one.whole_case, []) for one in history.series[part]],
        }
        yield draft.add_data("points", points)


def _add_runs(draft: Draft, connection: duckdb.DuckDBPyConnection, results: Results) -> list[str]:
    history = results.history
    reasons = overview.reasons(connection, history.runs)
    files = []
    for run, values, statuses in zip(history.runs, _single(history.values.T), history.statuses.T, strict=True):
        rows = np.flatnonzero(statuses)
        data = {"series": rows.astype(np.uint32), "values": values[rows], "outcomes": statuses[rows]}
        files.append(draft.add_data("run", data | {"reasons": reasons.get(run.id, [])}))
    return files


def _sparks(values: Floats) -> NDArray[np.uint8]:
    """Each series' last points, scaled to a byte. The height spans at least 10%, so that flat looks flat."""
    points = at_columns(values, last_columns(np.isfinite(values), _SPARK_POINTS))
    low, high = (pick.reduce(points, axis=1, keepdims=True) for pick in (np.fmin, np.fmax))
    span = np.maximum(high - low, np.maximum(0.1 * np.abs(high), math.ulp(0)))
    heights = (0.5 + (points - (low + high) / 2) / span) * (_SPARK_GAP - 1)
    return np.asarray(np.nan_to_num(heights.round(), nan=_SPARK_GAP), np.uint8)


def _single(values: Floats) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, dtype=np.float32)
