"""Compares an output with its reference."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from nightbench.harness.api import Incorrect

# Bounds on the error's norm over the reference's norm. Fusing and reordering stay well below them in deep
# models, with TF32 convolutions too. A dropped term or a wrong scale lands above.
_TOLERANCES = {"float64": 1e-7, "float32": 3e-3, "float16": 2e-2, "bfloat16": 8e-2}
_PYTHON_FLOAT_TOLERANCE = 1e-6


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
    actual, expected = _widened(actual), _widened(expected)
    differs = actual != expected
    if not differs.any():
        return 0.0
    error = float((abs(actual[differs] - expected[differs]) ** 2).sum())
    scale = float((abs(expected[abs(expected) < math.inf]) ** 2).sum())
    return math.sqrt(error / scale) if scale else math.inf


def _assert_arrays_match(actual: Any, expected: Any, tolerance: float | None, name: str) -> None:
    if tuple(actual.shape) != tuple(expected.shape):
        raise Incorrect(f"{name} has the shape {tuple(actual.shape)}, and the reference {tuple(expected.shape)}")
    if tolerance is None:
        tolerance = max(tolerance_for(actual.dtype), tolerance_for(expected.dtype))
    error = relative_error(actual, expected)
    if not error <= tolerance:
        raise Incorrect(f"{name} differs from the reference: relative error {error:.3g}, tolerance {tolerance:.3g}")


def _widened(array: Any) -> Any:
    if hasattr(array, "detach"):
        tensor = array.detach().cpu().reshape(-1)
        return tensor if tensor.is_complex() else tensor.double()
    return array.reshape(-1).astype(complex if "complex" in str(array.dtype) else float)
