"""What the sections of nightbench.toml have in common."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
from pydantic_core import PydanticCustomError

from nightbench.errors import suggest

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                details = {"key": key, "fix": suggest(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {fix}", details)
        return table


def parse_fraction(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+[.,]?\d*|\.\d+)\s*%\s*", value)):
        return float(match[1].replace(",", ".")) / 100
    if isinstance(value, float | int) and not isinstance(value, bool) and 0 <= value < 1:
        return value
    raise ValueError(f'{value!r} is not a percentage. Write it as "5%".')


def parse_seconds(value: Any) -> Any:
    if not isinstance(value, str | bool):
        return value
    if match := re.fullmatch(r"\s*(\d+\.?\d*)\s*(s|m|min|h|)\s*", str(value).lower()):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError(f'{value!r} is not a duration. Give seconds, or text such as "10m" or "2h".')


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _spell_fraction(value: float) -> float | str:
    """So that it reads back: a bare number of 1 or more is refused, as a percentage without its sign."""
    return value if value < 1 else f"{value * 100:f}%"


Fraction = Annotated[float, BeforeValidator(parse_fraction), PlainSerializer(_spell_fraction, when_used="json")]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(parse_seconds)]
Strings = Annotated[list[str], BeforeValidator(_listed)]  # one string stands for a list of one
