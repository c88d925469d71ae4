"""What a bisection found."""

from dataclasses import asdict, fields

from nightbench.analysis.comparison import Comparison
from nightbench.analysis.findings import Cause, Culprit
from nightbench.report.tables import Format, print_json, print_rows
from nightbench.report.text import change, markdown_text, printable, quantity


def show_cause(whole: Comparison | None, cause: Cause, output_format: Format) -> None:
    if output_format == "json":
        culprits = [{key: value for key, value in asdict(one).items() if value} for one in cause.culprits]
        series = whole and {"suite": whole.case.suite, "benchmark": whole.case.benchmark, "metric": whole.metric}
        measured = {**series, "params": dict(whole.case.params), "ratio": whole.ratio} if whole and series else {}
        print_json(measured | asdict(cause) | {"culprits": culprits})
    elif output_format == "csv":
        rows = [list(asdict(one).values()) for one in cause.culprits]
        print_rows([field.name for field in fields(Culprit)], rows, "csv")
    else:
        for line in _lines(whole, cause):
            print(f"- {markdown_text(line)}" if output_format == "markdown" else printable(line))


def _lines(whole: Comparison | None, cause: Cause) -> list[str]:
    lines = []
    if whole:
        what = f"{whole.metric} {change(whole.ratio)}" if whole.ratio else whole.reason
        lines.append(f"{whole.case.suite}/{whole.case.name}: {what}")
    for one in cause.culprits:
        share = f" ({change(one.ratio)})" if one.ratio else ""
        if one.commit:
            lines.append(f"Caused by commit {one.commit[:12]}{share}: {one.subject} ({one.author})")
        else:
            lines.append(f"Caused by the package {one.package}, {one.old or 'absent'} to {one.new or 'absent'}{share}")
        if one.candidates:
            lines.append(f"  or by one of these, which could not be measured: {', '.join(one.candidates)}")
    lines += [
        f"  {one.operator} grew from {quantity(one.before, 's')} to {quantity(one.after, 's')}"
        for one in cause.operators
    ]
    return [*lines, cause.remark] if cause.remark else lines
