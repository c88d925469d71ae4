"""One step of a model on a backend, as every model suite takes it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from statistics import median
from time import perf_counter

import torch

from nightbench import Metric, Step
from nightbench.harness.backends import backend_for
from nightbench.suites.accuracy import check_against_eager
from nightbench.suites.choices import one_of
from nightbench.suites.workload import Workload


def usual_backends(device: str) -> list[str]:
    """Those that need nothing but torch, or torch_xla on a TPU."""
    if device == "xla":
        return ["xla_lazy", "openxla"]
    return ["eager", "inductor", "cudagraphs"] if device == "cuda" else ["eager", "inductor"]


def preload_step(device: str, mode: str, backend: str) -> None:
    backend_for(backend, device)
    if mode == "train":
        import_module("torch._dynamo")  # optimizers import it on first use


def model_step(workload: Workload, device: str, mode: str, backend: str) -> Iterator[Step]:
    """A forward pass without gradients, or a forward pass, a backward pass and an AdamW update."""
    training = one_of("mode", mode, ["eval", "train"]) == "train"
    chosen = backend_for(backend, device)
    if chosen.lazy:
        workload = workload.converted(lambda tensor: tensor.to("xla"))
    module = workload.module.train(training)
    forward = chosen.compile(module)
    # So small a rate keeps the weights, and with them the cost of a step, the same however many steps are taken.
    # The default epsilon is zero in float16.
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-6, eps=1e-6) if training else None

    def run() -> object:
        outputs = workload.outputs(forward)
        if optimizer:
            workload.loss(outputs).backward()
            optimizer.step()
            optimizer.zero_grad()
            return None
        return outputs

    trace_times: list[float] = []

    def run_and_time_tracing() -> object:
        start = perf_counter()
        outputs = run()
        trace_times.append(perf_counter() - start)
        return outputs

    step = Step(run, work=workload.work, context=workload.facts, metrics=lambda _: chosen.metrics(forward))
    if chosen.lazy:
        step = replace(
            step,
            run=run_and_time_tracing,
            metrics=lambda _: [Metric("trace_time", median(trace_times[1:]), "s"), *chosen.metrics(forward)],
        )
    if backend != "eager":
        step = replace(step, check=partial(check_against_eager, workload, forward, device, training=training))
    with torch.set_grad_enabled(training):
        yield step
