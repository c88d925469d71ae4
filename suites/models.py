"""Real architectures from transformers and timm, with random weights."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from nightbench import Step, benchmark
from nightbench.harness.backends import BACKENDS
from nightbench.suites.workloads import WORKLOADS, build, preload_model


def grid(device: str) -> dict[str, list[str]]:
    return {
        "model": list(WORKLOADS),
        "size": ["small" if device == "cpu" else "real"],
        "mode": ["eval", "train"],
        "backend": ["eager", "inductor"],
        "dtype": ["float32", "bfloat16"],
    }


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


def preload(device: str, model: str, backend: str) -> None:
    preload_model(model)
    BACKENDS[backend].preload(device)


@benchmark(params=grid, nightly=nightly, preload=preload)
def step(device: str, model: str, size: str, mode: str, backend: str, dtype: str) -> Iterator[Step]:
    workload = build(model, size, device, getattr(torch, dtype))
    module = workload.module.train(mode == "train")
    forward = BACKENDS[backend].compile(module)

    if mode == "eval":
        with torch.no_grad():
            yield Step(lambda: workload.logits(forward), work=workload.work)
        return

    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-6)

    def train() -> None:
        workload.loss(forward).backward()
        optimizer.step()
        optimizer.zero_grad()

    yield Step(train, work=workload.work)
