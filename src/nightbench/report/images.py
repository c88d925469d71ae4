"""Charts as pictures, drawn without a browser or a network."""

from typing import Any, Literal

import vl_convert
lazy import altair as alt

ImageFormat = Literal["png", "svg"]


def render_chart(chart: alt.TopLevelMixin | dict[str, Any], image_format: ImageFormat, *, scale: float = 2) -> bytes:
    """An Altair chart or a Vega-Lite specification as a file's content. `scale` is a PNG's pixels for each point."""
    specification = chart if isinstance(chart, dict) else chart.to_dict()
    if image_format == "png":
        return vl_convert.vegalite_to_png(specification, scale=scale, allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(specification, allowed_base_urls=[]).encode()
