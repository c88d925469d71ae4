"""A forward and a backward pass through a linear layer, in high precision and in torchao's float8."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

from nightbench import Metric, Skip, Step, benchmark
from nightbench.harness.backends import backend_for
from nightbench.harness.checking import relative_error, tolerance_for
from nightbench.suites.choices import count, flag, one_of, torch_dtype

DEVICES = ["cuda", "cpu"]
RECIPES = ["tensorwise", "rowwise", "rowwise_with_gw_hp"]
VARIANTS = ["high_precision", "float8_eager", "float8_compiled", "float8nocompile"]
# Rounding to e4m3 costs a product of two matrices about 4%, and with e5m2 on one side 6%.
FLOAT8_TOLERANCE = 0.1


def has_float8(device: str) -> bool:
    """From Ada on, and AMD's MI300, which reports itself as 9.4."""
    return device == "cuda" and torch.cuda.get_device_capability() >= ((9, 4) if torch.version.hip else (8, 9))


def grid(device: str) -> list[dict[str, list[Any]]]:
    on_gpu = device == "cuda"
    inputs: dict[str, list[Any]] = {
        "rows": [2**4, 2**8, 2**12] + [2**16] * on_gpu,
        "features": [4096 if on_gpu else 512],
        "dtype": ["float32", "bfloat16"],
    }
    # As a parameter, emulation keeps its series apart from those of real float8.
    float8 = inputs | {"emulated": [not has_float8(device)]}
    return [
        inputs | {"variant": ["high_precision"]},
        float8 | {"recipe": RECIPES, "variant": ["float8_eager", "float8_compiled"]},
        float8 | {"recipe": ["tensorwise"], "variant": ["float8nocompile"]},
    ]


def nightly(device: str) -> list[dict[str, object]]:
    if device == "cuda":
        return [{"rows": [2**8, 2**16]}]
    return [
        {"rows": 2**8, "variant": ["high_precision", "float8_eager", "float8nocompile"]},
        {"rows": 2**8, "dtype": "bfloat16", "recipe": "tensorwise"},
    ]


def preload(device: str, variant: str) -> None:
    import_module("torch._inductor.compile_fx")  # torchao imports much of it late, which would count as memory
    if variant == "float8_compiled":
        backend_for("inductor", device)


def to_float8(model: torch.nn.Module, device: str, variant: str, recipe: str, emulated: bool) -> Any:
    if not flag("emulated", emulated) and not has_float8(device):
        raise Skip("this device has no float8 hardware, so it can only emulate")
    config = replace(Float8LinearConfig.from_recipe_name(one_of("recipe", recipe, RECIPES)), emulate=emulated)
    if variant == "float8nocompile":
        if not has_float8(device):
            raise Skip("float8nocompile's Triton kernels need a GPU with float8 hardware")
        if recipe != "tensorwise":
            raise Skip("float8nocompile has only the tensorwise recipe")
        from torchao.prototype.float8nocompile.float8nocompile_linear_utils import convert_to_float8_nocompile_training

        return convert_to_float8_nocompile_training(model, config=config)
    model = convert_to_float8_training(model, config=config)
    if variant == "float8_eager":
        return model
    if device == "cuda" and not has_float8(device):
        raise Skip("Triton cannot compile a cast to float8 for a GPU without float8 hardware")
    return backend_for("inductor", device).compile(model)


def forward_and_backward(model: Any, inputs: torch.Tensor, upstream: torch.Tensor) -> dict[str, torch.Tensor]:
    output = model(inputs)
    input_gradient, weight_gradient = torch.autograd.grad(output, [inputs, *model.parameters()], upstream)
    return {"output": output, "input_gradient": input_gradient, "weight_gradient": weight_gradient}


@benchmark(params=grid, nightly=nightly, preload=preload)
def linear(
    device: str,
    rows: int,
    features: int,
    dtype: str,
    variant: str,
    recipe: str | None = None,
    emulated: bool = False,
) -> Step:
    in_float8 = one_of("variant", variant, VARIANTS) != "high_precision"
    if in_float8 != (recipe is not None):
        raise Skip("a recipe goes with the float8 variants, and only with them")
    if count("rows", rows) % 16 or count("features", features) % 16:
        raise Skip("float8 needs rows and features that are multiples of 16")
    kind = {"device": device, "dtype": torch_dtype(dtype)}
    model = torch.nn.Sequential(torch.nn.Linear(features, features, bias=False, **kind))
    exact_model = deepcopy(model).to("cpu", torch.float32)  # off the GPU, whose memory is being measured
    inputs, upstream = torch.randn(rows, features, **kind, requires_grad=True), torch.randn(rows, features, **kind)
    if recipe:
        model = to_float8(model, device, variant, recipe, emulated)

    def run() -> dict[str, torch.Tensor]:
        return forward_and_backward(model, inputs, upstream)

    def in_float32() -> dict[str, torch.Tensor]:
        return forward_and_backward(exact_model.to(device), inputs.detach().float().requires_grad_(), upstream.float())

    def errors(_: float) -> list[Metric]:
        actual, exact = run(), in_float32()
        return [Metric(f"{name}_error", relative_error(actual[name], exact[name]), "") for name in exact]

    tolerance = FLOAT8_TOLERANCE if in_float8 else tolerance_for(dtype)
    return Step(run, reference=in_float32, tolerance=tolerance, metrics=errors)
