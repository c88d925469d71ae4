"""Liger's kernels against the plain PyTorch or transformers version: forward, backward and both."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from nightbench import Skip, Step, assert_matches, benchmark
from nightbench.harness.api import Benchmark
from nightbench.harness.checking import tolerance_for
from nightbench.suites import kernel_layers, kernel_losses
from nightbench.suites.architectures import LLAMAS
from nightbench.suites.choices import count, one_of, torch_dtype
from nightbench.suites.kernel_pair import Pair, Shape

DEVICES = ["cuda", "cpu"]
PROVIDERS = ["plain", "liger"]
MODES = ["forward", "backward", "full"]
# Triton's interpreter tests the wiring on a CPU. Its times say nothing, so they are kept apart by a parameter.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def grid(device: str) -> dict[str, list[Any]]:
    on_gpu = device == "cuda"
    axes: dict[str, list[Any]] = {
        "model": ["llama_1b", "llama_8b"] if on_gpu else ["llama_tiny"],
        "tokens": [1024, 2048, 4096, 8192] if on_gpu else [128, 256, 512, 1024],
        "dtype": ["bfloat16" if on_gpu else "float32"],
        "mode": MODES,
        "provider": PROVIDERS,
    }
    return axes | {"interpreted": [True]} if INTERPRETED else axes


def nightly(device: str) -> dict[str, object]:
    return {"model": "llama_8b", "tokens": 4096} if device == "cuda" else {"tokens": 256}


class Passes:
    """One side of a pair. Kernels overwrite their inputs and incoming gradients, so each call gets fresh copies."""

    def __init__(self, pair: Pair, provider: str) -> None:
        self._pair = pair
        self._function = getattr(pair, provider)
        self._upstream: list[torch.Tensor] = []
        self._inputs: list[torch.Tensor] = []
        self._incoming: list[torch.Tensor] = []
        self._outputs: tuple[torch.Tensor, ...] = ()

    def refresh(self) -> None:
        self._outputs, self._inputs, self._incoming = (), [], []  # first, or the old copies would count as memory
        self._inputs += [one.detach().clone().requires_grad_(one.requires_grad) for one in self._pair.inputs]
        self._incoming += [one.clone() for one in self._upstream]

    def forward(self) -> None:
        outputs = self._function(*self._inputs)
        self._outputs = outputs if isinstance(outputs, tuple) else (outputs,)

    def backward(self) -> tuple[torch.Tensor, ...]:
        leaves = [one for one in (*self._inputs, *self._pair.weights) if one.requires_grad]
        return tuple(torch.autograd.grad(self._outputs, leaves, self._incoming))

    def full(self) -> tuple[torch.Tensor, ...]:
        self.forward()
        return self.backward()

    def prepare_backward(self) -> None:
        self.refresh()
        self.forward()

    def draw_upstream(self) -> None:
        """The same for both sides. A loss gets 1, as in training."""
        self.prepare_backward()
        torch.manual_seed(0)
        self._upstream = [
            torch.randn(one.shape, dtype=one.dtype, device=one.device) if one.ndim else torch.ones_like(one)
            for one in self._outputs
        ]

    def results(self) -> dict[str, list[torch.Tensor]]:
        self.prepare_backward()
        outputs = [one.detach().clone() for one in self._outputs]
        return {"outputs": outputs, "gradients": list(self.backward())}


def kernel_benchmark(make: Callable[[Shape], Pair], *, triton: bool) -> Benchmark:
    def preload(device: str) -> None:
        if triton and device != "cuda" and not INTERPRETED:
            raise Skip("Liger's Triton kernels need a GPU")

    @benchmark(name=make.__name__, params=grid, nightly=nightly, preload=preload, micro=True)
    def kernel(
        device: str, model: str, tokens: int, dtype: str, mode: str, provider: str, interpreted: bool = False
    ) -> Step:
        config = LLAMAS[one_of("model", model, LLAMAS)]
        pair = make(Shape(config, count("tokens", tokens), torch_dtype(dtype), device))
        passes = Passes(pair, one_of("provider", provider, PROVIDERS))
        passes.draw_upstream()

        def check() -> None:
            plain = Passes(pair, "plain")
            plain.draw_upstream()
            assert_matches(passes.results(), plain.results(), tolerance_for(dtype), "liger")

        return Step(
            getattr(passes, one_of("mode", mode, MODES)),
            reset=passes.prepare_backward if mode == "backward" else passes.refresh,
            check=check if provider == "liger" else None,
        )

    return kernel


KERNELS = [
    *(kernel_benchmark(make, triton=False) for make in kernel_losses.CHUNKED),
    *(kernel_benchmark(make, triton=True) for make in [*kernel_losses.TRITON, *kernel_layers.TRITON]),
]
