"""Times as tools and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

lazy from dateutil import parser

from nightbench.formats.rows import DateOrder

_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)(.*)")
_YEARS = range(1990, 2100)  # wide enough for any history, and narrow enough to tell seconds from milliseconds
_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_FIX = "Write it as 2024-03-07T22:28:31Z"


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """The order of day and month, if only one fits every date of a file. Dates with dots start with the day."""
    orders = set(_ORDERS)
    for text in texts:
        if (match := _NUMERIC_DATE.match(text)) and (fitting := _readings(match)):
            orders &= fitting.keys()
    return orders.pop() if len(orders) == 1 else None


def parse_time(value: object, zone: tzinfo = UTC, order: DateOrder | None = None) -> datetime:
    """The time in UTC. `zone` is that of a time which names none."""
    text = str(value).strip()
    if match := _NUMERIC_DATE.match(text):
        readings = _readings(match)
        dates = {date for name, date in readings.items() if order in (None, name)}
        if len(dates) > 1:
            raise ValueError(f"the date '{text}' could be {' or '.join(sorted(dates))}. Give --date-order dmy or mdy.")
        text = dates.pop() + match[5] if dates else ""
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", text):
        raise ValueError(f"'{text}' is a spreadsheet's count of days, from 1900 or from 1904. Format it as a date.")
    try:
        moment = _parse(text)
        if moment.year in _YEARS:
            return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except ValueError, OverflowError, OSError:
        pass
    raise ValueError(f"'{value}' is not a date and time that can be read. {_FIX}, or as Unix time in full.")


def _readings(match: re.Match[str]) -> dict[DateOrder, str]:
    first, mark, second, last = match.group(1, 2, 3, 4)
    orders = ["dmy"] if mark == "." else ["dmy", "mdy", "ymd"] if len(last) == 2 and mark == "-" else ["dmy", "mdy"]
    readings: dict[DateOrder, str] = {}
    for order in (order for order in _ORDERS if order in orders):
        parts = dict(zip(order, map(int, (first, second, last)), strict=True))
        with suppress(ValueError):
            year = parts["y"] + (2000 if parts["y"] < 100 else 0)
            readings[order] = datetime(year, parts["m"], parts["d"], tzinfo=UTC).date().isoformat()
    return readings


def _parse(text: str) -> datetime:
    if re.fullmatch(r"20\d{12}", text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
    if match := re.fullmatch(r"(\d{9,10})((?:\d{3}){0,3})(?:[.,](\d+))?", text):
        return datetime.fromtimestamp(float(f"{match[1]}.{match[2]}{match[3] or 0}"), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not re.search(r"\d{4}|[a-z]{3}", text, re.IGNORECASE) or re.fullmatch(r"\d+([.,]\d+)?(E\+\d+)?", text):
        raise ValueError(text)
    # dateutil reads UTC+2 as POSIX does, with the sign reversed, and takes what a date lacks from the default.
    text = re.sub(r"(UTC|GMT)\s*(?=[-+]\d)", "", text)
    moments = {
        parser.parse(text, default=datetime.fromisoformat(default), tzinfos=_offset)
        for default in ("2001-01-01", "2002-03-03")
    }
    (moment,) = moments
    return moment


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError(name)  # an abbreviation such as CST or IST stands for several zones
    return seconds
