"""The models of a pytorch/benchmark checkout, in eval and train, on any backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nightbench import Skip, Step, benchmark
from nightbench.suites import checkout
from nightbench.suites.checkout import Options
from nightbench.suites.stepping import model_step, usual_backends


def grid(device: str, options: Options) -> dict[str, list[Any]]:
    if "checkout" not in options:
        raise Skip(
            "TorchBench is off. To turn it on, set "
            'options.repo = "https://github.com/pytorch/benchmark" under [suites.torchbench] in nightbench.toml.'
        )
    return checkout.grid(options) | {"backend": usual_backends(device)}


def nightly(device: str, options: Options) -> dict[str, object]:
    # Compiling these models would take a CPU an hour.
    return {"model": checkout.nightly_models(options)} | ({"backend": "eager"} if device == "cpu" else {})


@benchmark(params=grid, nightly=nightly, preload=checkout.preload)
def step(
    device: str,
    options: Options,
    model: str,
    mode: str,
    backend: str,
    dtype: str,
    batch_size: int | None,
    pretrained: bool,
) -> Iterator[Step]:
    workload = checkout.build(device, options, model, mode, dtype, batch_size, pretrained)
    yield from model_step(workload, device, mode, backend)
