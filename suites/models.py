"""Real architectures from transformers and timm, with random weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nightbench import Step, benchmark
from nightbench.suites.architectures import build, model_grid, preload_model
from nightbench.suites.stepping import model_step, preload_step, usual_backends


def grid(device: str) -> dict[str, list[Any]]:
    return model_grid(device, usual_backends(device))


def nightly(device: str) -> list[dict[str, object]]:
    if device != "cpu":
        return [{"dtype": "bfloat16"}]
    # A cold compile takes a CPU as long as ten eager cases.
    return [
        {"backend": "eager", "dtype": "float32"},
        {"backend": "eager", "dtype": "bfloat16", "model": ["bert", "llama"], "mode": "eval"},
        {"backend": "inductor", "dtype": "float32", "model": "bert", "mode": "eval"},
        {"backend": "inductor", "dtype": "bfloat16", "model": "llama", "mode": "eval"},
    ]


def preload(device: str, model: str, mode: str, backend: str) -> None:
    preload_step(device, mode, backend)
    preload_model(model)


@benchmark(params=grid, nightly=nightly, preload=preload)
def step(device: str, model: str, size: str, mode: str, backend: str, dtype: str) -> Iterator[Step]:
    yield from model_step(build(model, size, dtype, device), device, mode, backend)
