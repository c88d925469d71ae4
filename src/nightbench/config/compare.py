"""[compare]: interleaved comparisons, and the confirmations and bisections that are made of them."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from nightbench.config.base import Fraction, Seconds, Section, Strings
from nightbench.records import LATENCY, PEAK_MEMORY


class CompareConfig(Section):
    min_change: Fraction = 0.02
    same_within: Fraction = 0.05
    metrics: Annotated[Strings, Field(min_length=1)] = [LATENCY, PEAK_MEMORY]
    budget: Seconds = 1800

    confirm: bool = True
    confirm_budget: Seconds = 1800
    bisections: NonNegativeInt = 3  # for each night
    bisect_budget: Seconds = 1800

    @model_validator(mode="after")
    def _margins_in_order(self) -> Self:
        if self.same_within < self.min_change:
            raise ValueError("`same_within` must be at least `min_change`, or some changes could get no verdict.")
        return self
