"""Numbers as spreadsheets write them, with either decimal mark and with grouped digits."""

import re
from collections.abc import Iterable

from nightbench.formats.rows import DecimalMark
from nightbench.store.schema import quoted

_GROUPING = " '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"  # noqa: RUF001
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
# For both Python and DuckDB.
PATTERNS = {
    name: rf"[-+−]?((\d+|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    for name, (mark, other) in _MARKS.items()
}
_ABSENT = re.compile(r"|-+|[–—]|#?n/?a|[-+]?(nan|inf(inity)?)|none|null|missing|#[a-z/0]+[!?]", re.IGNORECASE)
_FAILED = re.compile(
    r"\b(err\b|oom\b|fail|out of memory|time[d ]*out|skip|crash|incorrect|not.implemented)|error", re.I
)


def decimal_mark(texts: Iterable[str], delimiter: str) -> DecimalMark | None:
    """The mark that a file's numbers show. None if they are all like 1,234, and the delimiter does not settle it."""
    undecided = ""
    for text in texts:
        fitting = [name for name, pattern in PATTERNS.items() if re.fullmatch(pattern, text)]
        if len(fitting) == 1:
            return fitting[0]
        undecided += "".join(mark for mark in ".," if fitting and mark in text and mark not in undecided)
    if delimiter == ";":  # which spreadsheets use where the comma is taken
        return None if "." in undecided else "comma"
    return None if "," in undecided else "point"


def parse_number(text: str, mark: DecimalMark | None) -> float | None:
    """The number, or None for a cell that says that there is none."""
    readings = {
        float(re.sub(f"[{_MARKS[name][1]}{_GROUPING}]", "", text).replace(",", ".").replace("−", "-"))
        for name, pattern in PATTERNS.items()
        if mark in (None, name) and re.fullmatch(pattern, text)
    }
    if len(readings) > 1:
        raise ValueError(f"'{text}' could be {min(readings):g} or {max(readings):g}. Give --decimal point or comma.")
    if readings:
        return readings.pop()
    if _ABSENT.fullmatch(text) or says_failure(text):
        return None
    if any(re.fullmatch(pattern, text) for pattern in PATTERNS.values()):
        raise ValueError(f"'{text}' is not a number with a decimal {mark}, as the others are. Use one mark in a file.")
    raise ValueError(f"'{text}' is not a number. Write the number alone, or nothing for a failure.")


def says_failure(text: str) -> bool:
    return bool(_FAILED.search(text))


def as_sql(text: str, mark: DecimalMark) -> str:
    """`parse_number` for a column of text, with NULL for whatever is not a number."""
    plain = f"translate({text}, {quoted(f'−{_MARKS[mark][0]}{_MARKS[mark][1]}{_GROUPING}')}, '-.')"
    return f"CASE WHEN regexp_full_match({text}, {quoted(PATTERNS[mark])}) THEN try_cast({plain} AS DOUBLE) END"
