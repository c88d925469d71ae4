"""The `models` workloads on Lightning Thunder, beside eager and inductor from the same environment."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nightbench import Step, benchmark
from nightbench.suites.architectures import build, model_grid, preload_model
from nightbench.suites.stepping import model_step, preload_step

DEVICES = ["cuda", "cpu"]


def grid(device: str) -> dict[str, list[Any]]:
    return model_grid(device, ["eager", "inductor", "thunder"])


def nightly(device: str) -> list[dict[str, object]]:
    if device != "cpu":
        return [{"dtype": "bfloat16"}]
    return [
        {"dtype": "float32", "model": "vit", "mode": "eval"},
        {"dtype": "float32", "model": ["bert", "vit"], "backend": ["eager", "thunder"]},
    ]


def preload(device: str, model: str, mode: str, backend: str) -> None:
    preload_step(device, mode, backend)
    preload_model(model)


@benchmark(params=grid, nightly=nightly, preload=preload)
def step(device: str, model: str, size: str, mode: str, backend: str, dtype: str) -> Iterator[Step]:
    yield from model_step(build(model, size, dtype, device), device, mode, backend)
