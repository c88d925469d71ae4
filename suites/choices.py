"""Checks the values that a user's configuration gives to the built-in suites' parameters."""

from __future__ import annotations

from collections.abc import Collection

import torch

from nightbench.harness.failures import SuiteError


def one_of(name: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise SuiteError(f"params.{name} cannot be {value!r}. Use one of: {', '.join(allowed)}.")
    return value


def count(name: str, value: object, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise SuiteError(f"params.{name} cannot be {value!r}. Use a whole number, {least} or more.")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SuiteError(f"params.{name} cannot be {value!r}. Use true or false, without quotes.")
    return value


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, one_of("dtype", name, ["float32", "bfloat16", "float16"]))
