"""The options of `nightbench import`, from the text in which they are given."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nightbench.errors import InputError
from nightbench.formats.rows import Supplied
from nightbench.formats.times import parse_time
from nightbench.formats.words import settings, typed


def supply(
    *,
    time: str | None = None,
    timezone: str | None = None,
    unit: Sequence[str] = (),
    param: Sequence[str] = (),
    ignore: Sequence[str] = (),
    rename_hardware: Sequence[str] = (),
    **others: Any,
) -> Supplied:
    zone = _zone(timezone)
    try:
        moment = parse_time(time, zone, others.get("date_order")) if time else None
    except ValueError as error:
        raise InputError(f"--time: {error}") from None
    return Supplied(
        time=moment,
        zone=zone,
        units={metric.strip(): name.strip() for metric, _, name in (text.rpartition("=") for text in unit)},
        params=settings({name: typed(value) for name, value in _pairs("--param", [p for p in param if "=" in p])}),
        param_columns=[text for text in param if "=" not in text],
        ignored_columns=ignore,
        renamed_hardware=dict(_pairs("--rename-hardware", rename_hardware)),
        **others,
    )


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(f"--timezone: '{name}' is not known. Give a name such as Europe/Berlin.") from None


def _pairs(option: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    pairs = [(name.strip(), value.strip()) for name, _, value in (text.partition("=") for text in texts)]
    for text, pair in zip(texts, pairs, strict=True):
        if not all(pair):
            raise InputError(f"{option}: '{text}' needs text on both sides of an equals sign.")
    return pairs
