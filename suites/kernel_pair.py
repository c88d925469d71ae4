"""What defines a kernel of the `kernels` suite: a function from a `Shape` to a `Pair`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from nightbench import Skip

SEQUENCES = 4


@dataclass(frozen=True)
class Pair:
    """Two functions that should agree. Each takes `inputs`, and returns a tensor or a tuple of them."""

    plain: Callable[..., Any]
    liger: Callable[..., Any]
    inputs: Sequence[torch.Tensor]
    weights: Sequence[torch.Tensor] = ()  # further tensors whose gradients are computed


@dataclass(frozen=True)
class Shape:
    """A batch of tokens on their way through a Llama."""

    config: Mapping[str, int]
    tokens: int
    dtype: torch.dtype
    device: str

    @property
    def hidden(self) -> int:
        return self.config["hidden_size"]

    @property
    def vocabulary(self) -> int:
        return self.config["vocab_size"]

    @property
    def batch(self) -> tuple[int, int]:
        """The tokens as sequences, and the length of each."""
        if self.tokens % SEQUENCES:
            raise Skip(f"the tokens are split into {SEQUENCES} sequences, so they must be a multiple of that")
        return SEQUENCES, self.tokens // SEQUENCES

    def random(self, *size: int, scale: float = 1, trained: bool = True) -> torch.Tensor:
        return torch.randn(size, dtype=self.dtype, device=self.device).mul_(scale).requires_grad_(trained)

    def head(self, *, trained: bool = True) -> torch.Tensor:
        """The weight that turns hidden states into logits of about unit size."""
        return self.random(self.vocabulary, self.hidden, scale=self.hidden**-0.5, trained=trained)

    def labels(self, *size: int) -> torch.Tensor:
        return torch.randint(self.vocabulary, size, device=self.device)

    def modules(self, plain: torch.nn.Module, liger: torch.nn.Module, *inputs: torch.Tensor) -> Pair:
        """Two modules that share their weights."""
        for weight in plain.parameters():
            if weight.ndim == 1:
                torch.nn.init.uniform_(weight, 0.5, 1.5)  # ones and zeros would hide a kernel that ignores them
        plain.to(self.device, self.dtype)
        liger.load_state_dict(plain.state_dict(keep_vars=True), assign=True)
        return Pair(plain, liger, inputs, list(plain.parameters()))
