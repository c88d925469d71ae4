"""A comparison for the terminal, for a pull request, and as data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.analysis.comparison import Comparison, Verdict
from nightbench.report.tables import Format, markdown_table, print_json, print_rows
from nightbench.report.text import change, markdown_text, printable, quantity

_ORDER: tuple[Verdict, ...] = ("worse", "unknown", "better", "same")
_COLUMNS = ["verdict", "case", "metric", "A", "B", "change", "interval"]
_MOST_ROWS = 120  # in each table, which keeps a comment within GitHub's 65,536 characters
_FIELDS = ("hardware", "metric", "unit", "a", "b", "ratio", "low", "high", "verdict", "pairs", "reason")


def show_comparisons(
    names: tuple[str, str], comparisons: Sequence[Comparison], remarks: Mapping[str, str], output_format: Format
) -> None:
    """`remarks` says why a suite was left out."""
    ordered = sorted(comparisons, key=lambda one: (_ORDER.index(one.verdict), -one.harm))
    records = [_record(one) for one in ordered]
    if output_format == "json":
        print_json({"a": names[0], "b": names[1], "cases": records, "not_compared": dict(remarks)})
    elif output_format == "csv":
        print_rows(["suite", "benchmark", "params", *_FIELDS], [list(one.values()) for one in records], "csv")
    elif output_format == "markdown":
        print(_markdown(names, ordered, remarks))
    else:
        if ordered:
            print_rows(_COLUMNS, [_row(one) for one in ordered], "table")
        for line in [*_remarks(ordered, remarks), "", _headline(names, ordered)]:
            print(printable(line))


def _headline(names: tuple[str, str], comparisons: Sequence[Comparison]) -> str:
    counts = Counter(one.verdict for one in comparisons)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict]) or "nothing compared"
    hardware = ", ".join(sorted({one.hardware for one in comparisons if one.hardware}))
    return f"{names[1]} (B) against {names[0]} (A){f' on {hardware}' if hardware else ''}: {tally}"


def _markdown(names: tuple[str, str], ordered: Sequence[Comparison], remarks: Mapping[str, str]) -> str:
    def table(rows: list[Comparison]) -> str:
        more = f"\n\nAnd {len(rows) - _MOST_ROWS} more." if len(rows) > _MOST_ROWS else ""
        return markdown_table(_COLUMNS, map(_row, rows[:_MOST_ROWS])) + more

    blocks = [f"### {markdown_text(_headline(names, ordered))}"]
    if changed := [one for one in ordered if one.verdict != "same"]:
        blocks.append(table(changed))
    if lines := _remarks(ordered, remarks)[:20]:
        blocks.append("\n".join(f"- {markdown_text(line):.400}" for line in lines))
    if same := [one for one in ordered if one.verdict == "same"]:
        blocks.append(f"<details><summary>{len(same)} unchanged</summary>\n\n{table(same)}\n\n</details>")
    return "\n\n".join(blocks)


def _remarks(ordered: Sequence[Comparison], remarks: Mapping[str, str]) -> list[str]:
    lines = [f"{suite} was not compared: {reason}" for suite, reason in remarks.items()]
    return lines + list(dict.fromkeys(f"{one.case.name}: {one.reason}" for one in ordered if one.reason))


def _row(one: Comparison) -> list[str]:
    levels = [
        quantity(value, one.unit) if value is not None else status or ""
        for value, status in ((one.a, one.a_status), (one.b, one.b_status))
    ]
    bounds = f"{change(one.low)} to {change(one.high)}" if one.low and one.high else ""
    name = f"{one.case.suite}/{one.case.name}"
    return [one.verdict, name, one.metric, *levels, change(one.ratio) if one.ratio else "", bounds]


def _record(one: Comparison) -> dict[str, Any]:
    case = {"suite": one.case.suite, "benchmark": one.case.benchmark, "params": dict(one.case.params)}
    return case | {name: getattr(one, name) for name in _FIELDS}
