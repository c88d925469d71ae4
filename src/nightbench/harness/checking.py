"""Compares an output with its reference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from nightbench.harness.api import Incorrect

# Bounds on the error's norm over the reference's norm. Fusing and reordering stay well below them in deep
# models, with TF32 convolutions too. A dropped term or a wrong scale lands above.
_TOLERANCES = {"float64": 1e-7, "float32": 3e-3, "float16": 2e-2, "bfloat16": 8e-2}
_PYTHON_FLOAT_TOLERANCE = 1e-6
_PART = 1 << 22


def assert_matches(actual: Any, expected: Any, tolerance: float | None = None, name: str = "output") -> None:
    """Raise `Incorrect` unless tensors, arrays, numbers or nested containers of them agree."""
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(actual) != set(expected):
            raise Incorrect(f"{name} does not have the reference's keys, {list(expected)}")
        for key in expected:
            assert_matches(actual[key], expected[key], tolerance, f"{name}[{key!r}]")
    elif isinstance(expected, list | tuple):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            raise Incorrect(f"{name} is not a sequence of {len(expected)}, as the reference is")
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(pair[0], pair[1], tolerance, f"{name}[{index}]")
    elif hasattr(expected, "shape") and hasattr(actual, "shape"):
        _assert_arrays_match(actual, expected, tolerance, name)
    else:
        close = (
            math.isclose(actual, expected, rel_tol=_PYTHON_FLOAT_TOLERANCE if tolerance is None else tolerance)
            if isinstance(expected, float) and isinstance(actual, int | float)
            else actual == expected
        )
        if close is not True:
            raise Incorrect(f"{name} is {actual!r:.200}, and the reference is {expected!r:.200}")


def tolerance_for(dtype: object) -> float:
    """For a torch or NumPy dtype, or its name. Integers and booleans must be equal."""
    name = str(dtype).removeprefix("torch.")
    return _TOLERANCES.get(name, _TOLERANCES["float32"] if "complex" in name else 0.0)


def relative_error(actual: Any, expected: Any) -> float:
    """The norm of the difference over the norm of the reference. Infinities must agree; a NaN never does."""
    on_gpu = all(getattr(array, "is_cuda", False) for array in (actual, expected))
    error = scale = 0.0
    for ours, theirs in zip(_wide_parts(actual, on_gpu), _wide_parts(expected, on_gpu), strict=True):
        differs = ours != theirs
        error += float((abs(ours[differs] - theirs[differs]) ** 2).sum())
        scale += float((abs(theirs[abs(theirs) < math.inf]) ** 2).sum())
    if error == 0:
        return 0.0
    return math.sqrt(error / scale) if scale else math.inf


def _assert_arrays_match(actual: Any, expected: Any, tolerance: float | None, name: str) -> None:
    if tuple(actual.shape) != tuple(expected.shape):
        raise Incorrect(f"{name} has the shape {tuple(actual.shape)}, and the reference {tuple(expected.shape)}")
    if tolerance is None:
        tolerance = max(tolerance_for(actual.dtype), tolerance_for(expected.dtype))
    error = relative_error(actual, expected)
    if not error <= tolerance:
        raise Incorrect(f"{name} differs from the reference: relative error {error:.3g}, tolerance {tolerance:.3g}")


def _wide_parts(array: Any, on_gpu: bool) -> Iterator[Any]:
    """In double precision and in parts, since a batch of logits would take tens of gigabytes at once."""
    is_tensor = hasattr(array, "detach")
    if is_tensor:
        array = array.detach() if on_gpu else array.detach().cpu()
    flat = array.reshape(-1)
    is_complex = "complex" in str(flat.dtype)
    for start in range(0, len(flat), _PART):
        part = flat[start : start + _PART]
        if is_tensor:
            yield part if is_complex else part.double()
        else:
            yield part.astype(complex if is_complex else float)
