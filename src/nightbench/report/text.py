"""Numbers as people read them, and users' text made safe for each place that shows it."""

import re

_SCALES = {
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")],
}
_PREFIXES = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def scale_of(value: float, unit: str) -> tuple[float, str]:
    """The size and the name of the unit or prefix that suits this value, such as (1e-3, "ms")."""
    scales = _SCALES.get(unit, _PREFIXES)
    return next((scale for scale in scales if abs(value) >= scale[0]), scales[-1])


def quantity(value: float, unit: str) -> str:
    """Three significant digits, such as `12.3 ms`, `1.50 GiB` or `4.20k tokens/s`."""
    if not value:
        return f"0 {unit}".strip()
    size, name = scale_of(value, unit)
    scaled = value / size
    whole = abs(scaled) >= 99.95 or (size == 1 and unit != "s" and scaled % 1 == 0)
    digits = f"{scaled:.0f}" if whole else f"{scaled:#.3g}"
    return f"{digits} {name}" if unit in _SCALES else f"{digits}{name} {unit}".strip()


def change(ratio: float) -> str:
    """Such as `+4.2%`, or `3.1×` from twice as much."""
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio - 1:+.1%}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def markdown_text(text: str) -> str:
    """One line that Markdown shows as written, and in which GitHub mentions nobody."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\N{WORD JOINER}")


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet does not run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
