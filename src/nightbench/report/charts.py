"""The dashboard's charts, as Vega-Lite specifications without their data. Slack's picture is the same chart.

Whoever draws one supplies its named datasets, a width and a theme. Shape or dash always repeats what colour says.
"""

from typing import Any, Literal

Specification = dict[str, Any]
Theme = Literal["light", "dark"]

BAND_SIGMAS = 3  # a steady series leaves this band about once in a year of nights
_BAND_POINTS = 9  # enough that the band does not jitter with every point

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_CATEGORIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#888888"]
_COLOURS = {
    "light": {"ink": "#1c2128", "faint": "#59636e", "grid": "#e6e9ed", "line": "#0b62c4", "bad": "#c4262e"},
    "dark": {"ink": "#e6edf3", "faint": "#9aa5b1", "grid": "#2b323b", "line": "#6cb2ff", "bad": "#ff7b72"},
}
_DIGITS = ",.5~r"  # left to itself, an axis with one value rounds it to one digit
_TICKS = {
    **dict.fromkeys(("milliseconds", "seconds", "minutes"), "%b %-d %H:%M"),
    **dict.fromkeys(("date", "week"), "%b %-d"),
    **dict.fromkeys(("month", "quarter"), "%b %Y"),
    "hours": "%H:%M",
}
_TIME = {
    "field": "time",
    "type": "temporal",
    "title": None,
    "scale": {"type": "utc", "padding": 14},
    "axis": {"grid": False, "tickCount": {"expr": "max(2, width / 110)"}, "labelFlush": False, "format": _TICKS},
}


def all_charts() -> dict[str, Any]:
    """What a page needs to draw any of them."""
    specifications = {"series": series_chart(), "trend": trend_chart(), "bars": bar_chart()}
    specifications |= {"log": sweep_chart("log"), "linear": sweep_chart("linear")}
    return {"specifications": specifications, "themes": {"light": theme("light"), "dark": theme("dark")}}


def theme(name: Theme) -> Specification:
    """A Vega-Lite configuration."""
    ink, faint, grid, line, bad = _COLOURS[name].values()
    labels = {"labelColor": faint, "titleColor": faint, "labelFontSize": 12, "titleFontSize": 12}
    columns = {"expr": "max(1, floor(width / 200))"}
    return {
        "background": "white" if name == "light" else "transparent",
        "font": "system-ui, sans-serif",
        "view": {"stroke": None},
        "axis": labels | {"gridColor": grid, "domainColor": faint, "tickColor": faint, "titleFontWeight": "normal"},
        "legend": labels
        | {"labelColor": ink, "orient": "bottom", "title": None, "labelLimit": 320, "columns": columns},
        "title": {"color": ink, "subtitleColor": faint, "anchor": "start", "limit": 760},
        "range": {"category": _CATEGORIES if name == "light" else ["#6cb2ff", "#ff9a57", *_CATEGORIES[2:]]},
        "style": {"value": {"color": line}, "bad": {"color": bad}, "faint": {"color": faint}, "ink": {"color": ink}},
    }


def series_chart() -> Specification:
    """One series over dates.

    points: {time, value, spread, aside, tip}; `spread` is the noise as a share of the level, and `aside` marks a run
        of another branch
    events: {time, kind, tip, label}; the kinds are finding, release, failure and change
    chosen: the point that is selected, if any
    """
    value = {
        "field": "value",
        "type": "quantitative",
        "scale": {"zero": False, "padding": 22},
        "axis": {"title": {"expr": "unit"}, "tickCount": 6, "format": _DIGITS},
    }
    tip: Specification = {"tooltip": {"field": "tip"}}
    own = {"filter": "!datum.aside"}
    band: list[Specification] = [
        own,
        {"window": [{"op": "median", "field": "value", "as": "level"}], "frame": [-_BAND_POINTS, -1]},
        {"filter": "isValid(datum.level) && isValid(datum.spread)"},
        {"calculate": f"datum.level * max(0, 1 - {BAND_SIGMAS} * datum.spread)", "as": "low"},
        {"calculate": f"datum.level * (1 + {BAND_SIGMAS} * datum.spread)", "as": "high"},
    ]

    def points(mark: Specification, *transform: Specification, data: str = "points", **more: Any) -> Specification:
        encoding = {"x": _TIME, "y": value, **more}
        return {"data": {"name": data}, "transform": list(transform), "mark": mark, "encoding": encoding}

    def events(kind: str, mark: Specification, **more: Any) -> Specification:
        only = [{"filter": f"datum.kind == '{kind}'"}]
        return {"data": {"name": "events"}, "transform": only, "mark": mark, "encoding": {"x": _TIME, **tip, **more}}

    dot = {"type": "point", "filled": True, "opacity": 1, "size": {"expr": "clamp(4 * width / count, 10, 50)"}}
    flag = {"type": "text", "y": 0, "baseline": "top", "fontSize": 11, "limit": 110}
    label = {"text": {"field": "label"}}
    floor = {"type": "point", "filled": True, "opacity": 1}
    return {
        "params": [{"name": "unit", "value": ""}, {"name": "count", "value": 1}],
        "height": 300,
        "layer": [
            points(
                {"type": "area", "style": "value", "opacity": 0.16},
                *band,
                y=value | {"field": "low"},
                y2={"field": "high"},
            ),
            events("release", {"type": "rule", "style": "faint", "strokeDash": [4, 4]}),
            events("release", flag | {"style": "faint", "align": "right", "dx": -4, "dy": 13}, **label),
            events("finding", {"type": "rule", "style": "bad", "strokeWidth": 1.5}),
            events("finding", flag | {"style": "bad", "align": "right", "dx": -4}, **label),
            events(
                "change", floor | {"style": "faint", "shape": "triangle-up", "size": 45, "y": {"expr": "height - 4"}}
            ),
            events(
                "failure",
                floor | {"style": "bad", "shape": "cross", "angle": 45, "size": 110, "y": {"expr": "height - 15"}},
            ),
            points({"type": "line", "style": "value", "strokeWidth": 1.5}, own),
            points(dot | {"style": "value"}, own, **tip),
            points({"type": "point", "style": "faint", "shape": "diamond"}, {"filter": "datum.aside"}, **tip),
            points({"type": "point", "style": "ink", "size": 200, "opacity": 1}, data="chosen"),
        ],
    }


def trend_chart() -> Specification:
    """Several named lines over dates. points: {time, value, name, tip}"""
    return _lines(_TIME, {"zero": False, "padding": 12})


def sweep_chart(scale: Literal["log", "linear"]) -> Specification:
    """A line for each provider, against a size. points: {x, value, name, tip}"""
    axis = {"title": {"expr": "across"}, "values": {"expr": "sizes"}, "format": ",~r", "labelOverlap": "greedy"}
    across = {"field": "x", "type": "quantitative", "axis": axis}
    padded = {"type": scale, "nice": False, "padding": 14}
    return _lines(across | {"scale": padded}, padded if scale == "log" else {})


def bar_chart() -> Specification:
    """A bar for each provider, where there is no size to plot against. points: {value, name, tip}"""
    axis = {"title": {"expr": "unit"}, "tickCount": 5, "format": _DIGITS}
    return {
        "params": [{"name": "unit", "value": ""}, {"name": "room", "value": 200}],  # pixels for the names
        "data": {"name": "points"},
        "height": {"step": 26},
        "mark": {"type": "bar", "style": "value"},
        "encoding": {
            "y": {"field": "name", "type": "nominal", "title": None, "axis": {"labelLimit": {"expr": "room"}}},
            "x": {"field": "value", "type": "quantitative", "axis": axis, "stack": None},
            "tooltip": {"field": "tip"},
        },
    }


def _lines(across: Specification, scale: Specification) -> Specification:
    name = {"field": "name", "type": "nominal"}
    axis = {"title": {"expr": "unit"}, "tickCount": 5, "format": _DIGITS}
    return {
        "params": [{"name": "unit", "value": ""}, {"name": "across", "value": ""}, {"name": "sizes", "value": []}],
        "data": {"name": "points"},
        "height": 220,
        "encoding": {
            "x": across,
            "y": {"field": "value", "type": "quantitative", "scale": scale, "axis": axis},
            "color": name | {"legend": {"symbolType": {"expr": "scale('shape', datum.value)"}}},
        },
        "layer": [
            {"mark": {"type": "line", "strokeWidth": 1.5}},
            {
                "mark": {"type": "point", "filled": True, "opacity": 1, "size": 55},
                "encoding": {"shape": name | {"legend": None}, "tooltip": {"field": "tip"}},
            },
        ],
    }
