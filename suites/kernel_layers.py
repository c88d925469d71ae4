"""The layers of the `kernels` suite."""

from __future__ import annotations

import math
from functools import partial

import torch
from liger_kernel import transformers as liger
from liger_kernel.transformers.experimental.embedding import LigerEmbedding
from liger_kernel.transformers.group_norm import LigerGroupNorm
from liger_kernel.transformers.qwen2vl_mrope import liger_multimodal_rotary_pos_emb
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP, LlamaRMSNorm, apply_rotary_pos_emb

from nightbench.suites.kernel_pair import Pair, Shape

EPSILON = 1e-6


class DynamicTanh(torch.nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.alpha, self.gamma, self.beta = (torch.nn.Parameter(torch.ones(size)) for size in (1, hidden, hidden))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.gamma * torch.tanh(self.alpha * states) + self.beta


def hidden_states(shape: Shape) -> torch.Tensor:
    return shape.random(*shape.batch, shape.hidden)


def dyt(shape: Shape) -> Pair:
    return shape.modules(DynamicTanh(shape.hidden), liger.LigerDyT(shape.hidden), hidden_states(shape))


def embedding(shape: Shape) -> Pair:
    size = shape.vocabulary, shape.hidden
    with torch.device(shape.device):
        return shape.modules(torch.nn.Embedding(*size), LigerEmbedding(*size), shape.labels(*shape.batch))


def geglu(shape: Shape) -> Pair:
    config = LlamaConfig(**shape.config, hidden_act="gelu_pytorch_tanh")
    return shape.modules(LlamaMLP(config), liger.LigerGEGLUMLP(config), hidden_states(shape))


def swiglu(shape: Shape) -> Pair:
    config = LlamaConfig(**shape.config, hidden_act="silu")
    return shape.modules(LlamaMLP(config), liger.LigerSwiGLUMLP(config), hidden_states(shape))


def group_norm(shape: Shape) -> Pair:
    settings = {"num_channels": 32, "num_groups": 8, "eps": EPSILON}
    # Liger adds up the weights' gradients row by row in their own dtype, which bfloat16 bears only for few rows.
    rows = math.gcd(shape.tokens, 64)
    states = shape.random(rows, 32, shape.tokens // rows * shape.hidden // 32)
    return shape.modules(torch.nn.GroupNorm(**settings), LigerGroupNorm(**settings), states)


def layer_norm(shape: Shape) -> Pair:
    size = shape.hidden, EPSILON
    return shape.modules(torch.nn.LayerNorm(*size), liger.LigerLayerNorm(*size), hidden_states(shape))


def rms_norm(shape: Shape) -> Pair:
    size = shape.hidden, EPSILON
    return shape.modules(LlamaRMSNorm(*size), liger.LigerRMSNorm(*size), hidden_states(shape))


def rotary_inputs(shape: Shape, *axes: int) -> list[torch.Tensor]:
    """Queries and keys, laid out as attention has them, and the cosines and sines for these leading axes."""
    heads, kv_heads = shape.config["num_attention_heads"], shape.config["num_key_value_heads"]
    width = shape.hidden // heads
    angles = shape.random(*axes, shape.batch[1], width // 2, trained=False).tile(2)
    return [
        *(shape.random(*shape.batch, n, width).transpose(1, 2) for n in (heads, kv_heads)),
        angles.cos(),
        angles.sin(),
    ]


def rope(shape: Shape) -> Pair:
    return Pair(apply_rotary_pos_emb, liger.liger_rotary_pos_emb, rotary_inputs(shape, 1))


def qwen2vl_mrope(shape: Shape) -> Pair:
    inputs = rotary_inputs(shape, 3, shape.batch[0])
    # Qwen2-VL gives a quarter of a head to time, and splits the rest between height and width.
    sections = [inputs[0].shape[-1] // 16 * eighths for eighths in (2, 3, 3)]

    def plain(queries: torch.Tensor, keys: torch.Tensor, *tables: torch.Tensor) -> object:
        cos, sin = (
            torch.cat([part[index % 3] for index, part in enumerate(table.split(sections * 2, -1))], -1)
            for table in tables
        )
        return apply_rotary_pos_emb(queries, keys, cos, sin)

    return Pair(plain, partial(liger_multimodal_rotary_pos_emb, mrope_section=sections), inputs)


TRITON = [dyt, embedding, geglu, group_norm, layer_norm, rms_norm, rope, qwen2vl_mrope, swiglu]
