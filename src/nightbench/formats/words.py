"""Other tools' words for failures, modes and types, in the terms of the built-in suites."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from nightbench.records import Better, Metric, Params, Status

_FAILURES: dict[Status, str] = {
    "oom": r"\boom\b|out.?of.?memory|resource_exhausted",
    "timeout": r"time[d ]*out",
    "skipped": r"not.?implemented|skip|unsupported",
    "incorrect": r"incorrect|fail_accuracy|mismatch|two_runs_differ",
    "crashed": r"crash|segmentation fault|segfault",
}
_GAINS = re.compile(r"speedup|throughput|per_?s(ec|\b)|accuracy|bandwidth|flops|compression|(\b|_)([tqf]ps|mfu)", re.I)
_LOSSES = re.compile(r"error|loss|drop", re.I)
_SPELLINGS = {
    "mode": {"inference": "eval", "training": "train"},
    "dtype": {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"},
}


def failure(message: str) -> dict[str, Any]:
    """A row's status and reason, for what a tool wrote in place of a measurement."""
    statuses = (status for status, pattern in _FAILURES.items() if re.search(pattern, message, re.IGNORECASE))
    return {"status": next(statuses, "failed"), "reason": message}


def direction_of(metric: str, unit: str) -> Better:
    """Which way is better, where a file does not say: higher for a rate, and for names such as `speedup`."""
    is_gain = _GAINS.search(f"{metric} {unit}") and not _LOSSES.search(metric) and unit not in ("s", "B")
    return "higher" if is_gain else Metric(metric, 0, unit).direction


def settings(values: Mapping[str, Any]) -> Params:
    """Parameters, without those that are not set."""
    return {name: _setting(name, value) for name, value in values.items() if value not in (None, "", {}, [])}


def typed(text: str) -> str | int | float | bool:
    """A parameter that was written as text, with the type that a suite would give it. `007` and `1.10` stay text."""
    if re.fullmatch(r"-?\d{1,18}(\.\d+)?", text):
        number = float(text) if "." in text else int(text)
        return number if str(number) == text else text
    return {"true": True, "false": False}.get(text.lower(), text)


def flat(value: Any) -> Any:
    """A parameter as a JSON scalar."""
    nested = isinstance(value, dict | list) or (isinstance(value, float) and not math.isfinite(value))
    return json.dumps(value, sort_keys=True) if nested else value


def _setting(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return _SPELLINGS.get(name, {}).get(value, value.removeprefix("torch.") if name == "dtype" else value)
    if name == "batch_size" and isinstance(value, float) and value.is_integer():
        return int(value)  # pandas writes 16.0 in a column that has gaps
    return flat(value)
