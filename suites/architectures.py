"""The models that the built-in suites share. They are built from configurations, so nothing is downloaded.

The size `real` is the published architecture. `small` keeps its structure, with fewer and narrower layers.
Dropout is off, so that the very graph that was timed can be compared between backends.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch

from nightbench.suites.choices import one_of, torch_dtype
from nightbench.suites.workload import Workload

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
class Text:
    class_name: str
    small: dict[str, Any]
    real: dict[str, Any] = field(default_factory=dict)
    dropouts: tuple[str, ...] = ()

    def load(self) -> Any:
        return getattr(import_module("transformers"), self.class_name)

    def build(self, size: str) -> Workload:
        architecture = self.load()
        config = architecture.config_class(**getattr(self, size), **dict.fromkeys(self.dropouts, 0.0), use_cache=False)
        batch, length = _TEXT_SHAPES[size]
        tokens = torch.randint(config.vocab_size, (batch, length))
        inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens.clone()} if config.is_encoder_decoder else {})
        targets = torch.randint_like(tokens, config.vocab_size)
        return Workload(module=architecture(config), kwargs=inputs, targets=targets, work={"tokens": batch * length})


@dataclass(frozen=True)
class Image:
    name: str
    small: dict[str, Any]
    real: dict[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        return import_module("timm")

    def build(self, size: str) -> Workload:
        module = self.load().create_model(**{"model_name": self.name} | getattr(self, size), pretrained=False)
        batch, side = _IMAGE_SHAPES[size]
        images = torch.randn(batch, 3, side, side)
        labels = torch.randint(module.num_classes, (batch,))
        return Workload(module=module, args=(images,), targets=labels, work={"images": batch})


MODELS: dict[str, Text | Image] = {
    "bert": Text(
        "BertForMaskedLM", _SMALL_TRANSFORMER, dropouts=("hidden_dropout_prob", "attention_probs_dropout_prob")
    ),
    "gpt2": Text(
        "GPT2LMHeadModel",
        _SMALL_VOCABULARY | {"n_embd": 128, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0},
        dropouts=("embd_pdrop", "attn_pdrop", "resid_pdrop"),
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
        dropouts=("dropout_rate",),
    ),
    "vit": Image(
        "vit_base_patch16_224", {"img_size": 64, "patch_size": 8, "embed_dim": 128, "depth": 2, "num_heads": 4}
    ),
    "resnet": Image("resnet50", {"layers": (1, 1, 1, 1), "channels": (16, 32, 64, 128)}),
    "convnext": Image("convnext_tiny", {"depths": (1, 1, 2, 1), "dims": (32, 64, 128, 256)}),
    "mobilenet": Image("mobilenetv3_large_100", {"model_name": "mobilenetv3_small_050"}),
}


def _llama(hidden: int, intermediate: int, layers: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
    }


# Arguments of LlamaConfig. The larger two have the dimensions of Llama 3.2 1B and Llama 3 8B.
LLAMAS = {
    "llama_tiny": _llama(256, 768, 2, 4, 2, 4096),
    "llama_1b": _llama(2048, 8192, 16, 32, 8, 128256),
    "llama_8b": _llama(4096, 14336, 32, 32, 8, 128256),
}


def model_grid(device: str, backends: list[str]) -> dict[str, list[Any]]:
    """Every model on these backends, at the size that suits the device."""
    return {
        "model": list(MODELS),
        "size": ["small" if device == "cpu" else "real"],
        "mode": ["eval", "train"],
        "dtype": ["float32", "bfloat16"],
        "backend": backends,
    }


def preload_model(model: str) -> None:
    MODELS[one_of("model", model, MODELS)].load()


def build(model: str, size: str, dtype: str, device: str) -> Workload:
    workload = MODELS[model].build(one_of("size", size, _TEXT_SHAPES)).cast(torch_dtype(dtype))
    return workload.converted(lambda tensor: tensor.to(device))
