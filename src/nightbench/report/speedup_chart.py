"""Speedups as a Vega-Lite chart."""

import textwrap
from collections.abc import Sequence
from typing import Any

from nightbench.report.speedup import GEOMEAN, PERCENTILES, model_rows, notes, summary_rows, title
from nightbench.report.speedup_data import Comparison
from nightbench.report.speedup_groups import Request
from nightbench.report.text import printable

Specification = dict[str, Any]

_WIDTH = 620
_MOST_NOTE_LINES = 8


def chart(comparisons: Sequence[Comparison], request: Request) -> Specification:
    """A panel for each comparison. A backend has one colour throughout."""
    backends = list(dict.fromkeys(printable(name) for one in comparisons for name in one.backends))
    scale = {"domain": backends, "scheme": "tableau10" if len(backends) <= 10 else "tableau20"}
    colour = {"field": "backend", "type": "nominal", "title": None, "scale": scale}
    panels = []
    for one in comparisons:
        lines = textwrap.wrap(printable(" ".join(notes(one, request))), 120, max_lines=_MOST_NOTE_LINES)
        heading = {"text": printable(title(one, request)), "subtitle": lines, "anchor": "start", "offset": 10}
        own = colour | {"legend": {"values": [printable(name) for name in one.backends], "symbolOpacity": 1}}
        panel = _by_model(one, request, own) if request.view == "latest" else _over_time(one, request, own)
        panels.append(panel | {"title": heading, "width": _WIDTH})
    return {"vconcat": panels, "spacing": 36, "padding": 16, "resolve": {"legend": {"color": "independent"}}}


def _by_model(comparison: Comparison, request: Request, colour: Specification) -> Specification:
    rows = _plotted(model_rows(comparison) + [row | {"model": GEOMEAN} for row in summary_rows(comparison, request)])
    models = list(dict.fromkeys(row["model"] for row in rows))
    across = _speedups(rows, "speedup")
    place = {
        "y": {"field": "model", "type": "nominal", "title": None, "scale": {"domain": models}, "axis": {"grid": True}},
        "yOffset": {"field": "backend", "sort": comparison.backends},
        "color": colour,
    }
    drawn = [{"filter": "isValid(datum.speedup)"}]
    errors = {"x": across | {"field": "low"}, "x2": {"field": "high"}}
    return {
        "data": {"values": rows},
        "height": len(models) * max(22, 8 * len(comparison.backends)),
        "layer": [
            _parity("x"),
            {"transform": drawn, "mark": "rule", "encoding": place | errors},
            {
                "transform": drawn,
                "mark": {"type": "circle", "size": 60, "opacity": 1},
                "encoding": place | {"x": across},
            },
        ],
    }


def _over_time(comparison: Comparison, request: Request, colour: Specification) -> Specification:
    rows = _plotted(summary_rows(comparison, request))
    time: Specification = {
        "field": "timestamp",
        "type": "temporal",
        "title": "UTC",
        "scale": {"type": "utc", "padding": 16},
    }
    moments = [row["timestamp"] for row in rows]
    days = (max(moments) - min(moments)) / 86_400_000
    time["axis"] = {"format": "%Y-%m-%d" if days > 5 else "%Y-%m-%d %H:%M", "tickCount": 5}
    middle, low, high = ("p50", "p5", "p95") if request.view == "percentiles" else ("speedup", "low", "high")
    up = _speedups(rows, middle) | {"title": "median speedup, with p5 to p95" if middle == "p50" else "geomean speedup"}
    place = {"x": time, "color": colour}
    span = place | {"y": up | {"field": low}, "y2": {"field": high}}
    return {
        "data": {"values": rows},
        "height": 260,
        "layer": [
            _parity("y"),
            {"mark": {"type": "area", "opacity": 0.12}, "encoding": span},
            {"mark": {"type": "rule", "opacity": 0.5}, "encoding": span},
            {"mark": {"type": "line", "point": True}, "encoding": place | {"y": up}},
        ],
    }


def _plotted(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for row in rows:
        row |= {name: printable(value) for name, value in row.items() if isinstance(value, str)}
        row["timestamp"] = row["timestamp"] and row["timestamp"].timestamp() * 1000
        if value := row.get("speedup"):
            # The axis is logarithmic, so the bar is too, and cannot reach zero.
            factor = 1 + (row["error"] or 0) / value
            row |= {"low": value / factor, "high": value * factor}
    return rows


def _speedups(rows: list[dict[str, Any]], field: str) -> Specification:
    """Logarithmic, so that twice as fast and twice as slow are as far from 1."""
    values = [1, *(row[name] for row in rows for name in ("low", "high", *PERCENTILES) if row.get(name))]
    least, most = min(values) / 1.1, max(values) * 1.1
    scale = {"type": "log", "domain": [least, most], "nice": False}
    axis: Specification = {"labelExpr": "datum.value + '×'", "labelOverlap": True}
    if most / least > 3:  # Vega-Lite's own ticks would then all lie on one side of 1
        steps = (1, 1.5, 2, 3, 5, 7) if most / least < 30 else (1, 3)
        ticks = (round(step * 10.0**power, 6) for power in range(-4, 6) for step in steps)
        axis["values"] = [tick for tick in ticks if least <= tick <= most]
    return {"field": field, "type": "quantitative", "title": "speedup", "scale": scale, "axis": axis}


def _parity(channel: str) -> Specification:
    line = {"type": "rule", "color": "gray", "strokeDash": [4, 3]}
    return {"data": {"values": [{}]}, "mark": line, "encoding": {channel: {"datum": 1, "type": "quantitative"}}}
