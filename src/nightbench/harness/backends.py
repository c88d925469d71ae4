"""How a model is executed. Every suite takes its backends from here, and a new one is an entry in BACKENDS."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from nightbench.harness import xla
from nightbench.harness.api import Skip
from nightbench.harness.failures import SuiteError
from nightbench.records import Metric

Forward = Callable[..., Any]
_DEVICE_NAMES = {"cpu": "a CPU", "cuda": "a GPU", "xla": "a TPU"}


@dataclass(frozen=True, kw_only=True)
class Backend:
    compile: Callable[[Forward], Forward]
    devices: tuple[str, ...] = ("cpu", "cuda")
    package: str = "torch"
    lazy: bool = False  # whether the model and its inputs belong on the torch device "xla"
    preload: Callable[[str], object] = lambda device: None
    metrics: Callable[[Any], list[Metric]] = lambda compiled: []  # given what `compile` returned, after timing


def backend_for(name: str, device: str) -> Backend:
    """The backend with its compiler imported, or `Skip` if it cannot run here. It is safe in a `preload`."""
    if name not in BACKENDS:
        raise SuiteError(f"There is no backend '{name}'. Use one of: {', '.join(BACKENDS)}.")
    backend = BACKENDS[name]
    if device not in backend.devices:
        raise Skip(f"the backend {name} needs {' or '.join(_DEVICE_NAMES[one] for one in backend.devices)}")
    if not find_spec(backend.package):
        raise Skip(f"the backend {name} needs {backend.package}, which this environment lacks. 'torch29' has it.")
    backend.preload(device)
    return backend


def _dynamo(**settings: str) -> Callable[[Forward], Forward]:
    return lambda model: import_module("torch").compile(model, dynamic=False, **settings)


def _preload_inductor(device: str) -> None:
    import torch._inductor.compile_fx
    import torch._inductor.cpu_vec_isa

    if device == "cpu":
        # The probe of the instruction set takes longer than a small model's compilation.
        torch._inductor.cpu_vec_isa.pick_vec_isa()


def _cudagraphs(model: Forward) -> Forward:
    import torch

    compiled = _dynamo(mode="reduce-overhead")(model)

    def forward(*args: Any, **kwargs: Any) -> Any:
        # Gives up the last call's outputs. Otherwise one that awaits a backward pass keeps the graph from replaying.
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*args, **kwargs)

    return forward


def _cudagraph_skips(compiled: Forward) -> list[Metric]:
    """Inductor quietly runs what it cannot capture without a CUDA graph."""
    from torch._dynamo.utils import counters

    return [Metric("cudagraph_skips", counters["inductor"]["cudagraph_skips"], "count")]


def _thunder(model: Forward) -> Any:
    """Through Dynamo, because Thunder's own interpreter cannot trace transformers' models."""
    return import_module("thunder.dynamo").thunderfx(model, dynamic=False)


def _thunder_fallbacks(compiled: Any) -> list[Metric]:
    """Thunder quietly hands the parts that it cannot compile to inductor."""
    graphs = compiled._backend.subgraph_infos
    parts = sum(len(graph.submodule_to_compiled_functions) - len(graph.thunder_compiled_fns) for graph in graphs)
    return [Metric("inductor_subgraphs", parts, "count")]


def _xla(compile: Callable[[Forward], Forward]) -> Backend:
    return Backend(
        compile=compile,
        devices=("cpu", "xla"),
        package="torch_xla",
        lazy=True,
        preload=lambda device: xla.load(),
        metrics=lambda compiled: xla.metrics(),
    )


BACKENDS = {
    "eager": Backend(compile=lambda model: model),
    "inductor": Backend(compile=_dynamo(), preload=_preload_inductor),
    "cudagraphs": Backend(compile=_cudagraphs, devices=("cuda",), preload=_preload_inductor, metrics=_cudagraph_skips),
    "thunder": Backend(
        compile=_thunder,
        package="thunder",
        preload=lambda device: import_module("thunder.dynamo"),
        metrics=_thunder_fallbacks,
    ),
    "xla_lazy": _xla(lambda model: model),
    "openxla": _xla(_dynamo(backend="openxla")),
}
