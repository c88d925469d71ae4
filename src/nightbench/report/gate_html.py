"""The gate's report as one page that needs no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nightbench.analysis.gate_verdict import Verdict
from nightbench.report.gate import Report, left_out, place
from nightbench.report.text import printable

_MOST_ROWS = 2000


def render_html(verdict: Verdict) -> str:
    loader = PackageLoader("nightbench.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.get_template("gate.html.jinja")
    return printable(
        template.render(report=Report(verdict, _MOST_ROWS), verdict=verdict, place=place, left_out=left_out)
    )
