"""The models that the built-in suites share. They are built from configurations, so nothing is downloaded.

The size `real` is the published architecture. `small` keeps its structure, with fewer and narrower layers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch

_SMALL_VOCABULARY = {"vocab_size": 2048}
_SMALL_TRANSFORMER = _SMALL_VOCABULARY | {
    "hidden_size": 128,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_TEXT_SHAPES = {"small": (4, 64), "real": (8, 512)}  # batch, tokens
_IMAGE_SHAPES = {"small": (4, 64), "real": (32, 224)}  # batch, pixels on a side


@dataclass(frozen=True)
class Workload:
    module: torch.nn.Module
    inputs: dict[str, Any]
    targets: torch.Tensor
    work: dict[str, float]

    def logits(self, forward: Callable[..., Any]) -> torch.Tensor:
        output = forward(**self.inputs)
        return getattr(output, "logits", output)

    def loss(self, forward: Callable[..., Any]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.logits(forward).flatten(0, -2), self.targets.flatten())


@dataclass(frozen=True)
class Text:
    class_name: str
    small: dict[str, Any]
    real: dict[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        return getattr(import_module("transformers"), self.class_name)

    def build(self, size: str, device: str, dtype: torch.dtype) -> Workload:
        architecture = self.load()
        config = architecture.config_class(**getattr(self, size), use_cache=False)
        batch, length = _TEXT_SHAPES[size]
        tokens = torch.randint(config.vocab_size, (batch, length)).to(device)
        inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if config.is_encoder_decoder else {})
        return Workload(architecture(config).to(device, dtype), inputs, tokens, {"tokens": batch * length})


@dataclass(frozen=True)
class Image:
    name: str
    small: dict[str, Any]
    real: dict[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        return import_module("timm")

    def build(self, size: str, device: str, dtype: torch.dtype) -> Workload:
        module = self.load().create_model(self.name, pretrained=False, **getattr(self, size))
        batch, side = _IMAGE_SHAPES[size]
        images = torch.randn(batch, 3, side, side).to(device, dtype)
        labels = torch.randint(module.num_classes, (batch,)).to(device)
        return Workload(module.to(device, dtype), {"x": images}, labels, {"images": batch})


WORKLOADS: dict[str, Text | Image] = {
    "bert": Text("BertForMaskedLM", _SMALL_TRANSFORMER),
    "gpt2": Text(
        "GPT2LMHeadModel",
        _SMALL_VOCABULARY | {"n_embd": 128, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0},
    ),
    "llama": Text(
        "LlamaForCausalLM",
        _SMALL_TRANSFORMER | {"num_key_value_heads": 2},
        # TinyLlama 1.1B, which trains in float32 on a 40 GB device.
        {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4},
    ),
    "t5": Text(
        "T5ForConditionalGeneration",
        _SMALL_VOCABULARY | {"d_model": 128, "d_ff": 512, "d_kv": 32, "num_layers": 2, "num_heads": 4},
    ),
    "vit": Image(
        "vit_base_patch16_224", {"img_size": 64, "patch_size": 8, "embed_dim": 128, "depth": 2, "num_heads": 4}
    ),
    "resnet": Image("resnet50", {"layers": (1, 1, 1, 1), "channels": (16, 32, 64, 128)}),
    "convnext": Image("convnext_tiny", {"depths": (1, 1, 2, 1), "dims": (32, 64, 128, 256)}),
    "mobilenet": Image("mobilenetv3_large_100", {"num_features": 256}),
}


def preload_model(model: str) -> None:
    WORKLOADS[model].load()


def build(model: str, size: str, device: str, dtype: torch.dtype) -> Workload:
    return WORKLOADS[model].build(size, device, dtype)
