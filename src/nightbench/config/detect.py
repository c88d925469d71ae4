"""[detect]."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from nightbench.config.base import Fraction, Seconds, Section, Strings


class DetectConfig(Section):
    min_change: Annotated[Fraction, Field(gt=0)] = 0.02
    min_drift: Annotated[Fraction, Field(gt=0)] = 0.03
    strictness: Annotated[float, Field(ge=0.5, le=2)] = 1.0  # scales the evidence that an unconfirmed finding needs
    # The first call of an eager case takes microseconds, and resident memory moves by a few pages of its own accord.
    min_compile_change: Seconds = 0.1
    min_cpu_memory_change_mib: NonNegativeFloat = 4.0
    ignore_metrics: Strings = []
