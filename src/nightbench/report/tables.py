"""Rows as a terminal table, JSON, CSV or Markdown."""

import csv
import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from nightbench.errors import InputError
from nightbench.report.text import markdown_text, printable, spreadsheet_text

Format = Literal["table", "json", "csv", "markdown"]
Rows = Sequence[Sequence[Any]]

# Rich takes about a millisecond to lay out a row, and nobody reads a longer table without a pager.
_MOST_WRAPPED_ROWS = 300


def print_rows(columns: Sequence[str], rows: Rows, output_format: Format) -> None:
    if output_format == "json":
        if twice := [name for name, count in Counter(columns).items() if count > 1]:
            raise InputError(f"Two columns are named '{twice[0]}', and JSON keeps one. Rename the other with AS.")
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([_csv_cell(value) for value in row] for row in (columns, *rows))
    elif output_format == "markdown":
        print(markdown_table(columns, rows))
    else:
        _print_table(columns, rows)


def print_json(data: Any) -> None:
    print(json.dumps(_plain(data), ensure_ascii=False, indent=2 if sys.stdout.isatty() else None))


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [[markdown_text(_cell(value)) for value in row] for row in (columns, *rows)]
    lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _print_table(columns: Sequence[str], rows: Rows) -> None:
    cells = [[printable(_cell(value)) for value in row] for row in rows]
    numeric = [any(isinstance(row[index], int | float) for row in rows[:100]) for index in range(len(columns))]
    if sys.stdout.isatty() and len(rows) <= _MOST_WRAPPED_ROWS:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, right in zip(columns, numeric, strict=True):
            table.add_column(Text(name), justify="right" if right else "left", overflow="fold")
        for row in cells:
            table.add_row(*map(Text, row))
        Console().print(table)
        return
    lines = [list(columns), *([cell.replace("\n", " ") for cell in row] for row in cells)]
    # One long log must not pad every other row.
    widths = [min(100, max(map(len, column))) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'>' if right else '<'}{width}}}" for right, width in zip(numeric, widths, strict=True))
    print("\n".join(layout.format(*line).rstrip() for line in lines))


def _plain(value: Any) -> Any:
    """The value in JSON's terms, where a number that is not finite is null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, date) else str(value)


def _csv_cell(value: Any) -> Any:
    plain = _plain(value)
    if isinstance(plain, dict | list):
        return json.dumps(plain, ensure_ascii=False)
    return spreadsheet_text(plain) if isinstance(plain, str) else plain


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else str(value)
