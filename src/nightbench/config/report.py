"""[report]."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator

from nightbench.config.base import Seconds, Section


def _web_address(address: str) -> str:
    if len(address) > 300 or not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", address):
        raise ValueError("give an address that starts with https:// or http://, with no spaces and no password.")
    return address


WebAddress = Annotated[str, AfterValidator(_web_address)]


class ReportConfig(Section):
    output: Annotated[str, Field(min_length=1)] | None = None  # a folder or an fsspec URL
    refresh: bool = True  # whether flows rebuild the site
    url: WebAddress | None = None  # where people open it
    title: str | None = None
    commit_url: WebAddress | None = None
    stale_after: Annotated[Seconds, Field(ge=600)] = 36 * 3600  # a night that is half a day late
    max_results: PositiveInt = 4_000_000
    details_mib: NonNegativeInt = 100

    @field_validator("commit_url")
    @classmethod
    def _has_place_for_commit(cls, address: str | None) -> str | None:
        if address and "{commit}" not in address:
            raise ValueError('mark the place of the hash, as in "https://git.example.com/lib/commit/{commit}".')
        return address
