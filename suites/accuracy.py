"""Compares a backend's outputs and gradients with eager PyTorch's, on the same weights and inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nightbench import Incorrect
from nightbench.harness import xla
from nightbench.harness.checking import tolerance_for
from nightbench.suites.workload import Workload

Tensors = dict[str, torch.Tensor]

# A deep network at random weights amplifies rounding past any fixed tolerance. So a backend also passes if it is
# this close to a wider type's result, in multiples of eager's own distance. PyTorch's compiler tests allow the same.
_TIMES_EAGERS_ERROR = 3
# Some gradients are zero but for rounding, such as that of a bias before a normalisation. They are judged as if
# they were this fraction of the typical gradient.
_SMALLEST_GRADIENT = 0.1
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}
_aten = torch.ops.aten
_PRODUCTS = {_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm, _aten.convolution, _aten.convolution_backward}


class _WideProducts(TorchDispatchMode):
    """Computes products of 16-bit tensors in float32 and rounds the result, as 16-bit hardware does.

    A CPU without AVX-512, as many TPU hosts have, takes 30 times as long over them otherwise: hours for a real model.
    """

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dtype = next((one.dtype for one in tree_leaves(args) if isinstance(one, torch.Tensor)), None)
        if operator.overloadpacket not in _PRODUCTS or dtype not in (torch.bfloat16, torch.float16):
            return operator(*args, **kwargs or {})
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), result)


def check_against_eager(workload: Workload, forward: Callable[..., Any], device: str, *, training: bool) -> None:
    """Raise `Incorrect` unless `forward`, which runs the workload's module on some backend, agrees with eager."""
    reference = workload
    if any(tensor.device.type == "xla" for tensor in workload.tensors()):
        reference = workload.copy(torch.Tensor.cpu)
    # Eager would then give NaN too, and agree.
    if training and any(weight.isnan().any() for weight in reference.module.parameters()):
        raise Incorrect("training on this backend turned weights into NaN")
    eagerly = partial(_eager, reference, training, stands_in=reference is not workload)
    expected, repeatable = _twice(eagerly)
    if training and not repeatable:
        # Each backend draws its own dropout masks, so the comparison has to do without them.
        workload.module.eval()
        reference.module.eval()
        expected, repeatable = _twice(eagerly)
    actual = _observe(workload, forward, training)
    _assert_same_form(actual, expected)
    if not repeatable:
        return
    # A TPU multiplies float32 matrices in bfloat16.
    on_tpu = device == "xla"
    dtypes = [tensor.dtype for tensor in workload.tensors() if tensor.is_floating_point()]
    tolerance = max(map(tolerance_for, dtypes + [torch.bfloat16] * on_tpu), default=0.0)
    scales = _scales(expected)
    wrong = [name for name in expected if not _distance(actual[name], expected[name]) <= tolerance * scales[name]]
    if wrong and (exact := _in_wider_type(reference, training)):
        if on_tpu:
            with torch.autocast("cpu", torch.bfloat16):
                expected = eagerly()
        allowed = {name: _TIMES_EAGERS_ERROR * _distance(expected[name], exact[name]) for name in wrong}
        wrong = [name for name in wrong if not _distance(actual[name], exact[name]) <= allowed[name]]
    if wrong:
        name = wrong[0]
        error = _distance(actual[name], expected[name]) / scales[name] if scales[name] else math.inf
        raise Incorrect(f"{name} differs from eager: relative error {error:.3g}, tolerance {tolerance:.3g}")


def _observe(workload: Workload, forward: Callable[..., Any], training: bool) -> Tensors:
    """Copies on the CPU, since a CUDA graph's next replay overwrites its outputs."""
    outputs = workload.outputs(forward)
    found = {f"output {index}": output for index, output in enumerate(outputs)}
    if training:
        workload.loss(outputs).backward()
        for name, weight in workload.module.named_parameters():
            found[f"the gradient of {name}"] = torch.zeros_like(weight) if weight.grad is None else weight.grad
    xla.flush()  # as one graph, like the step that was timed, and not one for each tensor
    copies = {name: tensor.detach().to("cpu", copy=True).to_dense() for name, tensor in found.items()}
    workload.module.zero_grad()
    return copies


def _eager(reference: Workload, training: bool, *, stands_in: bool) -> Tensors:
    """`stands_in` is for a copy on the CPU of a model that lives on another device."""
    with _WideProducts() if stands_in else nullcontext():
        return _observe(reference, reference.module, training)


def _twice(eagerly: Callable[[], Tensors]) -> tuple[Tensors, bool]:
    """Eager's results, and whether it gives the same outputs again."""
    first, second = eagerly(), eagerly()
    return first, all(
        name in second
        and tensor.shape == second[name].shape
        and not _distance(second[name], tensor) > tolerance_for(tensor.dtype) / 10 * _norm(tensor)
        for name, tensor in first.items()
        if name.startswith("output")
    )


def _in_wider_type(reference: Workload, training: bool) -> Tensors | None:
    try:
        wide = reference.copy(lambda tensor: tensor.to(_WIDER.get(tensor.dtype, tensor.dtype)))
        return _observe(wide, wide.module, training)
    except RuntimeError:
        return None  # the model has its type written in, or no longer fits: the fixed tolerance decides


def _assert_same_form(actual: Tensors, expected: Tensors) -> None:
    if actual.keys() != expected.keys():
        raise Incorrect(f"the backend gives {len(actual)} tensors, and eager {len(expected)}")
    for name, tensor in actual.items():
        if tensor.shape != expected[name].shape:
            raise Incorrect(f"{name} has the shape {tuple(tensor.shape)}, and eager's {tuple(expected[name].shape)}")
        if tensor.isnan().any() and not expected[name].isnan().any():
            raise Incorrect(f"{name} has a NaN, and eager's has none")


def _scales(expected: Tensors) -> dict[str, float]:
    """What each tensor's error is relative to."""
    norms = {name: _norm(tensor) for name, tensor in expected.items()}
    roots = {name: math.sqrt(tensor.numel()) for name, tensor in expected.items() if not name.startswith("output")}
    typical = median([norms[name] / root for name, root in roots.items() if norms[name]] or [0.0])
    return {name: max(norm, _SMALLEST_GRADIENT * typical * roots.get(name, 0)) for name, norm in norms.items()}


def _norm(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(_exact(tensor).nan_to_num(0, 0, 0)))


def _distance(one: torch.Tensor, other: torch.Tensor) -> float:
    """The norm of the difference. Infinities and NaNs that both have in the same place do not count."""
    one, other = _exact(one), _exact(other)
    same = (one == other) | (one.isnan() & other.isnan())
    return float(torch.linalg.vector_norm((one - other).masked_fill(same, 0)))


def _exact(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))
