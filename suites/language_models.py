"""Loads and quantises the models of the `llm` suite."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers

from nightbench import Skip, assert_matches
from nightbench.harness.failures import SuiteError
from nightbench.suites.architectures import LLAMAS

# Bounds on a quantised matrix's relative error. Normal weights lose 1% to int8 and 10% to int4; outliers cost more.
QUANTISED = {"int8": 0.05, "int4": 0.2}
WEIGHTS = ["float32", "bfloat16", *QUANTISED]
_GROUP_SIZE = 128


def compute_dtype(weights: str) -> torch.dtype:
    return torch.float32 if weights == "float32" else torch.bfloat16


def fetch(model: str, pretrained: bool) -> Any:
    """The model's configuration. All that is downloaded or imported happens here, outside the load time."""
    if model in LLAMAS:
        if pretrained:
            raise Skip("a built-in configuration has no real weights. Name a model on the Hub, or a folder.")
        return transformers.LlamaConfig(**LLAMAS[model])
    try:
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise SuiteError(
            f"params.model: {model!r} is not one of {', '.join(LLAMAS)}, and transformers cannot load it: {error}"
        ) from None
    if config.is_encoder_decoder or not transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None):
        raise Skip(f"{model} is not a decoder-only language model")
    if pretrained and not Path(model).is_dir():
        import_module("huggingface_hub").snapshot_download(model, allow_patterns=["model*.safetensors*"])
    return config


def load(model: str, config: Any, pretrained: bool, weights: str, attention: str, device: str) -> Any:
    """Not yet quantised. Random weights are the same each time."""
    settings = {"dtype": compute_dtype(weights), "attn_implementation": attention}
    if pretrained:
        return transformers.AutoModelForCausalLM.from_pretrained(model, **settings).to(device).eval()
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, **settings).eval()


def quantisation(weights: str, device: str) -> Any:
    """torchao's configuration for these weights on this device."""
    from torchao import quantization

    if weights == "int8":
        return quantization.Int8WeightOnlyConfig(set_inductor_config=False)
    if device == "cpu":
        from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

        return PrototypeInt4WeightOnlyConfig(_GROUP_SIZE, set_inductor_config=False)
    return quantization.Int4WeightOnlyConfig(
        _GROUP_SIZE, set_inductor_config=False, int4_packing_format="tile_packed_to_4d"
    )


def quantise(module: Any, weights: str, device: str) -> None:
    """The linear layers, but for the head, which often shares its weight with the embedding."""
    from torchao.quantization import quantize_

    if weights == "int4" and device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        raise Skip("int4 needs a GPU of compute capability 8.0 or more")
    head = module.get_output_embeddings()
    quantize_(
        module,
        quantisation(weights, device),
        lambda layer, _: isinstance(layer, torch.nn.Linear) and layer is not head,
    )
    if not _quantised_layers(module):
        raise Skip(f"torchao can quantise none of this model's layers to {weights}")


def copy_quantised_weights(quantised: Any, plain: Any, weights: str) -> None:
    """Check each quantised matrix against the original, and give the plain model the rounded values.

    The two models must then agree closely, however much a deep network amplifies the rounding.
    """
    for name, layer in _quantised_layers(quantised).items():
        original = plain.get_submodule(name).weight
        identity = torch.eye(layer.in_features, dtype=original.dtype, device=original.device)
        rounded = torch.nn.functional.linear(identity, layer.weight).T
        assert_matches(rounded, original, QUANTISED[weights], f"the {weights} weight of {name}")
        original.copy_(rounded)


def _quantised_layers(module: Any) -> dict[str, Any]:
    from torchao.utils import TorchAOBaseTensor

    layers = module.named_modules()
    return {name: layer for name, layer in layers if isinstance(getattr(layer, "weight", None), TorchAOBaseTensor)}
