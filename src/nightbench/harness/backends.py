"""How a model is executed. Every suite takes its backends from here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Backend:
    compile: Callable[[Any], Any]
    preload: Callable[[str], object] = lambda device: None


def _inductor(model: Any) -> Any:
    import torch

    return torch.compile(model, dynamic=False)


def _preload_inductor(device: str) -> None:
    import torch._inductor.compile_fx
    import torch._inductor.cpu_vec_isa

    if device == "cpu":
        # The probe of the instruction set takes longer than a small model's compilation.
        torch._inductor.cpu_vec_isa.pick_vec_isa()


BACKENDS = {
    "eager": Backend(lambda model: model),
    "inductor": Backend(_inductor, _preload_inductor),
}
