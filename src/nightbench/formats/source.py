"""One result file: its JSON records or its table, and the line that is being read."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from nightbench.errors import InputError
from nightbench.formats.numbers import decimal_mark, parse_number
from nightbench.formats.rows import DateOrder, DecimalMark, Supplied
from nightbench.formats.times import date_order, parse_time

Entry = dict[str, Any]

MAX_CSV_BYTES = 4 << 30
MAX_JSON_BYTES = 1 << 30
_HEAD_CHARACTERS = 1 << 16
_MOST_TITLE_LINES = 50
_SPACE = re.compile(r"\s*")
_TEXT_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*"|\{')


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.lstrip("#\N{BYTE ORDER MARK}").strip().lower())


@dataclass(frozen=True)
class Header:
    columns: list[str]
    delimiter: str
    line: int


class Source:
    def __init__(self, path: Path, supplied: Supplied) -> None:
        self.path = path
        self.supplied = supplied
        self.place: int | Entry | None = None  # the line or the JSON object that an error would be about
        self.header = Header([], ",", 0)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn what goes wrong into an error that names the file and the line."""
        try:
            yield
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise InputError(f"{self.path} is not UTF-8 text. Save it as CSV or JSON in UTF-8.") from None
        except RecursionError:
            raise InputError(f"{self.path} nests its values too deeply.") from None
        except json.JSONDecodeError as error:
            fix = "Was it cut short, or edited by hand?"
            raise InputError(f"{self.path}, line {error.lineno}: not valid JSON ({error.msg}). {fix}") from None
        except csv.Error as error:
            raise InputError(f"{self._where()}: not valid CSV ({error}). Check its quotation marks.") from None
        except (ValueError, OverflowError) as error:
            raise InputError(f"{self._where()}: {error}") from None

    @cached_property
    def head(self) -> str:
        if self.path.is_dir():
            raise ValueError(f"this is a folder. Name its result files, as in {self.path / '*.json'}.")
        if self.path.exists() and not self.path.is_file():
            raise ValueError("this is a pipe or a device, which cannot be read twice. Save it as a file first.")
        with self.path.open(encoding="utf-8-sig") as file:
            head = file.read(_HEAD_CHARACTERS)
        if "\0" in head:
            raise UnicodeError
        return head

    @property
    def is_json(self) -> bool:
        return bool(re.match(r'\s*(\{\s*["}\']|\[\s*[{\]])', self.head))

    def check_size(self) -> None:
        limit = MAX_JSON_BYTES if self.is_json else MAX_CSV_BYTES
        if self.path.stat().st_size > limit:
            raise ValueError(f"the file is over {limit >> 30} GiB, the limit for its format. Split it.")

    @cached_property
    def records(self) -> list[Any]:
        """One JSON object, an array of them, or lines of either."""
        text = self.path.read_text(encoding="utf-8-sig")
        decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
        records: list[Any] = []
        position = 0
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            try:
                value, position = decoder.raw_decode(text, position)
            except ValueError:
                self.place = text.count("\n", 0, position) + 1
                raise
            records += value if isinstance(value, list) else [value]
        return records

    def each(self, entries: list[Any]) -> Iterator[Entry]:
        """The objects that are not empty, so that an error names the line of the one at fault."""
        for entry in filter(None, entries):
            if not isinstance(entry, dict):
                raise ValueError(f"found {entry!r:.40} where an object belongs.")
            self.place = entry
            yield entry

    def find_header(self, accepts: Callable[[Collection[str]], bool]) -> bool:
        """Look for the table's header, below any title."""
        for number, line in enumerate(self.head.split("\n")[:_MOST_TITLE_LINES], 1):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                columns = [column_name(cell) for cell in cells]
                if accepts(columns):
                    self.header, self.place = Header(columns, delimiter, number), number
                    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
                        raise ValueError(f"there are two columns named '{repeated[0]}'. Remove or rename one.")
                    return True
        return False

    def cells(self) -> Iterator[list[str]]:
        """The table's rows, trimmed and as wide as the header, without empty rows, comments and repeated headers."""
        width = len(self.header.columns)
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            below = islice(file, self.header.line, None)
            reader = csv.reader(below, delimiter=self.header.delimiter, skipinitialspace=True, strict=True)
            self.place = self.header.line + 1
            for raw in reader:
                row = [cell.strip() for cell in raw]
                if any(row) and not self._is_comment(row) and not self._is_header(row):
                    if any(row[width:]):
                        fix = f"Quote a cell that contains {self.header.delimiter!r}."
                        raise ValueError(f"the row has {len(row)} cells, and the header has {width}. {fix}")
                    yield (row + [""] * width)[:width]
                self.place = self.header.line + reader.line_num + 1

    def table(self) -> Iterator[dict[str, str]]:
        return (dict(zip(self.header.columns, row, strict=True)) for row in self.cells())

    def number(self, text: str | None) -> float | None:
        """A cell's number, or None if it stands for a failure."""
        return parse_number(text or "", self._decimal)

    def time(self, value: object) -> datetime | None:
        if value in (None, ""):
            return None
        return parse_time(value, self.supplied.zone, self._date_order)

    @cached_property
    def _decimal(self) -> DecimalMark | None:
        return self.supplied.decimal or decimal_mark(self._survey(self.header.columns), self.header.delimiter)

    @cached_property
    def _date_order(self) -> DateOrder | None:
        return self.supplied.date_order or date_order(() if self.is_json else self._survey(["timestamp"]))

    def _survey(self, columns: list[str]) -> list[str]:
        """The distinct cells of these columns, leaving the current line as it is."""
        place = self.place
        texts = dict.fromkeys(row.get(name, "") for row in self.table() for name in columns)
        self.place = place
        return list(texts)

    def _is_header(self, row: list[str]) -> bool:
        return all(column_name(cell) == name for cell, name in zip(row, self.header.columns, strict=False))

    @staticmethod
    def _is_comment(row: list[str]) -> bool:
        return row[0].startswith("#") and not any(row[2:])

    def _where(self) -> str:
        line = self._line_of(self.place) if isinstance(self.place, dict) else self.place
        return f"{self.path}, line {line}" if line else str(self.path)

    def _line_of(self, entry: Entry) -> int | None:
        """The parser keeps no positions, but the n-th object starts at the n-th brace outside a string."""
        text = self.path.read_text(encoding="utf-8-sig")
        braces = (match.start() for match in _TEXT_OR_BRACE.finditer(text) if match[0] == "{")
        starts = (start for found, start in zip(_objects(self.records), braces, strict=False) if found is entry)
        return next((text.count("\n", 0, start) + 1 for start in starts), None)


def _objects(value: Any) -> Iterator[Entry]:
    """In the order in which they start. A stack, since the parser may nest more deeply than Python can recurse."""
    waiting = [value]
    while waiting:
        if isinstance(item := waiting.pop(), dict):
            yield item
            waiting += reversed(item.values())
        elif isinstance(item, list):
            waiting += reversed(item)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> Entry:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key '{key}' twice. Remove one.")
    return entry
