"""Units as people write them, and their base units."""

import re
import unicodedata
from functools import cache
from math import prod
from typing import NamedTuple


class Unit(NamedTuple):
    """Two factors lead to the base unit, since dividing by 1000 is exact where multiplying by 0.001 is not."""

    base: str
    times: float = 1
    over: float = 1
    known: bool = True

    def convert(self, value: float) -> float:
        return value * self.times / self.over


_SPELLINGS = {
    "ps picosecond": Unit("s", over=1e12),
    "ns nsec nanosecond": Unit("s", over=1e9),
    "us μs usec μsec microsecond": Unit("s", over=1e6),
    "ms msec millisecond": Unit("s", over=1e3),
    "s sec second": Unit("s"),
    "min minute": Unit("s", 60),
    "h hr hour": Unit("s", 3600),
    "b byte": Unit("B"),
    "j joule": Unit("J"),
    "kj": Unit("J", 1e3),
    "wh": Unit("J", 3600),
    "kwh": Unit("J", 3.6e6),
    "w watt": Unit("W"),
    "fps": Unit("frames/s"),
    "qps": Unit("queries/s"),
    "rps": Unit("requests/s"),
    "hz": Unit("1/s"),
    "tok token": Unit("tokens"),
    "% percent": Unit("%"),
    "x ratio": Unit("x"),
    "count": Unit("count"),
    "none": Unit(""),
}
_UNITS = {spelling: unit for spellings, unit in _SPELLINGS.items() for spelling in spellings.split()}
for _power, _prefix in enumerate(("", "k", "m", "g", "t", "p")):
    _UNITS[f"{_prefix}flop"] = Unit("FLOP", 1000**_power)
    _UNITS[f"{_prefix}flops"] = Unit("FLOP/s", 1000**_power)
    if _prefix:
        _UNITS[f"{_prefix}b"] = Unit("B", 1000**_power)
        _UNITS[f"{_prefix}ib"] = Unit("B", 1024**_power)
_BY_EXACT_CASE = {"mJ": Unit("J", over=1e3), "MJ": Unit("J", 1e6)}
_BITS = re.compile(r"[KMGT]i?b")
_STEPS = ("op", "it", "iter", "iteration", "step", "call", "batch")


@cache
def parse_unit(text: str) -> Unit:
    """The base unit. One that is not known is kept as it was written."""
    text = unicodedata.normalize("NFKC", text).strip().removesuffix(".")  # of the two micro signs, makes one
    top, *bottoms = re.split(r"\s*/\s*|\s+per\s+", text, flags=re.IGNORECASE)
    unit = _simple(top)
    divisors = [_simple(one) for one in bottoms if not (unit.base in ("s", "B", "J") and one.lower() in _STEPS)]
    if not divisors:
        return unit
    # The letter case of a counted thing means nothing: Samples/s is samples/s.
    counted = unit.base.lower() if len(top) > 3 and not _BITS.match(top) and not unit.known else unit.base
    counted, *per = counted.split("/")
    # The second goes last, which is what marks a rate: tokens/s/GPU is tokens/GPU/s. TFLOPS/s has only one.
    per = sorted(dict.fromkeys([*per, *(one.base for one in divisors)]), key=lambda name: name == "s")
    times, over = unit.times * prod(one.over for one in divisors), unit.over * prod(one.times for one in divisors)
    return Unit("/".join([counted, *per]), times, over, known=per[-1] == "s" or unit.known)


def _simple(text: str) -> Unit:
    word = text.casefold()
    unit = _BY_EXACT_CASE.get(text) or _UNITS.get(word) or (_UNITS.get(word.removesuffix("s")) if word[3:] else None)
    return unit if unit and not _BITS.fullmatch(text) else Unit(text, known=not text)
