"""The parts of a small transformer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

# The rows in the table of positions.
MOST_POSITIONS = 65_536

# What attention computes in.
SOFTMAX_DTYPE = torch.float32


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    parts = (part.to(SOFTMAX_DTYPE) for part in (query, key, value))
    return scaled_dot_product_attention(*parts).to(query.dtype)


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def gate(x: Tensor, by: Tensor) -> Tensor:
    return x * gelu(by)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x).relu())


class Positions(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(MOST_POSITIONS, width)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.table.weight[: x.shape[-2]]).tanh()
