"""Fields of a JSON object, checked. A missing one is empty, unless it is required."""

import json
from typing import Any

from nightbench.formats.source import Entry


def table(entry: Entry, key: str) -> Entry:
    return _checked(entry, key, dict, "an object") or {}


def items(entry: Entry, key: str) -> list[Any]:
    return _checked(entry, key, list, "a list") or []


def text(entry: Entry, key: str) -> str | None:
    value = _checked(entry, key, str | int | float, "text")
    return None if value is None else str(value).strip() or None


def required_text(entry: Entry, key: str) -> str:
    if value := text(entry, key):
        return value
    raise ValueError(f"'{key}' is missing or empty.")


def number(entry: Entry, key: str) -> float | None:
    value = _checked(entry, key, int | float, "a number")
    return None if value is None else float(value)


def numbers(entry: Entry, key: str) -> list[float]:
    values = items(entry, key)
    if not are_numbers(values):
        raise ValueError(f"'{key}' must be a list of numbers, and is {values!r:.60}.")
    return [float(value) for value in values]


def embedded_object(written: str | None, key: str) -> Entry:
    """A JSON object that was written into a cell or a string."""
    try:
        entry = json.loads(written or "{}")
    except ValueError:
        entry = None
    if not isinstance(entry, dict):
        raise ValueError(f"""'{key}' must be a JSON object such as {{"size": 256}}, and is '{written}'.""")
    return entry


def are_numbers(values: list[Any]) -> bool:
    return set(map(type, values)) <= {int, float}


def _checked(entry: Entry, key: str, kind: Any, description: str) -> Any:
    value = entry.get(key)
    if value is not None and (not isinstance(value, kind) or isinstance(value, bool)):
        raise ValueError(f"'{key}' must be {description}, and is {value!r:.60}.")
    return value
