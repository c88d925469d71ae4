"""[suites.*]."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from nightbench.config.base import Fraction, Seconds, Section, Strings, lowered
from nightbench.records import DeviceKind


class SuiteConfig(Section):
    source: str | None = None  # a built-in suite's name, or an absolute path once loaded
    command: str | list[str] | None = None
    environment: str = ""
    enabled: bool = True

    worker: Strings = []  # the suite runs once on each kind
    device: Annotated[DeviceKind | None, BeforeValidator(lowered)] = None
    devices: PositiveInt = 1
    timeout: Seconds = 600

    params: dict[str, Any] = {}
    options: dict[str, Any] = {}
    threads: PositiveInt | None = None
    env: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}
    pass_env: Strings = []
    fork: bool = True
    compile_cache: Annotated[Literal["cold", "warm"], BeforeValidator(lowered)] = "cold"

    precision: Fraction = 0.01
    budget: Seconds = 3
    samples: PositiveInt | None = None
    traces: str | None = None  # a folder for torch.profiler's traces
    side_by_side: str | None = None  # a parameter whose values the summary shows as columns

    owner: str | None = None
    channel: str | None = None

    @model_validator(mode="after")
    def _one_way_to_measure(self) -> Self:
        if self.source and self.command:
            raise ValueError("give `source` or `command`, not both.")
        if self.devices > 1 and not self.command:
            raise ValueError("`devices` is for a `command`. A case of a `source` has one device.")
        return self
