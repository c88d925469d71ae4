"""The `models` workloads, and TorchBench's if it is configured, on torch_xla: on a TPU, or on PJRT's CPU device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nightbench import Step, benchmark
from nightbench.harness import xla
from nightbench.suites import checkout
from nightbench.suites.architectures import build, model_grid, preload_model
from nightbench.suites.checkout import Options
from nightbench.suites.stepping import model_step, preload_step

DEVICES = ["tpu", "cpu"]

# Importing it changes Dynamo's settings, so every case gets it, whichever runs first.
xla.load()


def axes(device: str) -> dict[str, list[str]]:
    """Inductor cannot run on a TPU."""
    return {"backend": ["inductor"] * (device == "cpu") + ["xla_lazy", "openxla"], "xla_flags": [""]}


def grid(device: str) -> dict[str, list[Any]]:
    return model_grid(device, []) | axes(device)


def nightly(device: str) -> list[dict[str, object]]:
    if device != "cpu":
        return [{"dtype": "bfloat16"}]
    return [
        {"dtype": "float32", "model": "llama", "mode": "eval"},
        {"dtype": "float32", "model": "llama", "backend": ["xla_lazy", "openxla"]},
        {"dtype": "float32", "model": "resnet", "mode": "eval", "backend": ["xla_lazy", "openxla"]},
    ]


def preload(device: str, model: str, mode: str, backend: str) -> None:
    preload_step(device, mode, backend)
    preload_model(model)


@benchmark(params=grid, nightly=nightly, preload=preload)
def step(device: str, model: str, size: str, mode: str, backend: str, dtype: str, xla_flags: str) -> Iterator[Step]:
    xla.add_flags(xla_flags)
    yield from model_step(build(model, size, dtype, device), device, mode, backend)


def torchbench_grid(device: str, options: Options) -> list[dict[str, list[Any]]]:
    return [checkout.grid(options) | axes(device)] if "checkout" in options else []


def torchbench_nightly(device: str, options: Options) -> list[dict[str, object]]:
    if "checkout" not in options:
        return []
    if device == "cpu":
        return [{"model": checkout.nightly_models(options, most=2), "mode": "eval"}]
    return [{"model": checkout.nightly_models(options)}]


@benchmark(params=torchbench_grid, nightly=torchbench_nightly, preload=checkout.preload)
def torchbench(
    device: str,
    options: Options,
    model: str,
    mode: str,
    backend: str,
    dtype: str,
    batch_size: int | None,
    pretrained: bool,
    xla_flags: str,
) -> Iterator[Step]:
    xla.add_flags(xla_flags)
    workload = checkout.build(device, options, model, mode, dtype, batch_size, pretrained)
    yield from model_step(workload, device, mode, backend)
