"""A finding's chart as a picture."""

import math
from typing import Any

lazy import duckdb

from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.findings import Finding
from nightbench.records import BROKEN
from nightbench.report.charts import Specification, series_chart, theme
from nightbench.report.findings import KIND_NAMES, movement, series_name
from nightbench.report.images import render_chart
from nightbench.report.site_results import OUTCOMES, on_track, spreads
from nightbench.report.text import printable, scale_of
from nightbench.store.history import load_history, tracked_runs
from nightbench.store.schema import quoted

_RUNS_BEFORE = 60
_MOST_RUNS = 400


def picture(connection: duckdb.DuckDBPyConnection, finding: Finding) -> bytes:
    return render_chart(finding_chart(connection, finding), "png")


def finding_chart(connection: duckdb.DuckDBPyConnection, finding: Finding) -> Specification:
    """The series that shows the finding best, from a while before it began."""
    change = finding.changes[0]
    runs = on_track(tracked_runs(connection), finding.branch)
    before = sum(run.timestamp < change.changed_at for run in runs)
    runs = runs[max(before - _RUNS_BEFORE, 0) :][-_MOST_RUNS:]
    where = " AND ".join(f"{name} = {quoted(value)}" for name, value in change.series._asdict().items())
    history = load_history(connection, runs, where)
    size, name = scale_of(change.after or change.before or 0, change.unit)
    unit = name if change.unit in ("s", "B") else f"{name} {change.unit}".strip()
    points: list[dict[str, Any]] = []
    events = [{"time": change.changed_at.timestamp() * 1000, "kind": "finding", "label": KIND_NAMES[finding.kind]}]
    for values, statuses, spread in zip(
        history.values, history.statuses, spreads(history.values).tolist(), strict=True
    ):
        for run, value, status in zip(runs, values.tolist(), statuses, strict=True):
            time = run.timestamp.timestamp() * 1000
            if math.isfinite(value):
                points.append({"time": time, "value": value / size, "spread": None if math.isnan(spread) else spread})
            if OUTCOMES[status] in BROKEN:
                events.append({"time": time, "kind": "failure"})
            if is_release(run):
                events.append({"time": time, "kind": "release", "label": printable(run.label or "release")})
    subtitle = f"{movement(change)} on {change.series.hardware}"
    return series_chart() | {
        "title": {"text": printable(series_name(change.series)), "subtitle": printable(subtitle)},
        "params": [{"name": "unit", "value": printable(unit)}, {"name": "count", "value": len(points) or 1}],
        "datasets": {"points": points, "events": events, "chosen": []},
        "config": theme("light"),
        "width": 720,
        "padding": 16,
    }
