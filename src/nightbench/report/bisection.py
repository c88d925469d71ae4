"""What a bisection found."""

from dataclasses import asdict, fields

from nightbench.analysis.comparison import Comparison
from nightbench.analysis.findings import Cause, Culprit
from nightbench.report.findings import explanation
from nightbench.report.tables import Format, print_json, print_rows
from nightbench.report.text import change, markdown_text, printable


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
    if not whole:
        return explanation(cause)
    what = f"{whole.metric} {change(whole.ratio)}" if whole.ratio else whole.reason
    return [f"{whole.case.suite}/{whole.case.name}: {what}", *explanation(cause)]
