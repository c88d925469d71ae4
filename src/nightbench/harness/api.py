"""What a suite file imports."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, overload

from nightbench.records import Metric, encode_params

Grid = Mapping[str, Any]
Grids = Grid | Sequence[Grid]
MAX_CASES = 100_000


class Skip(Exception):
    """Raise this in a benchmark, with the reason why the case cannot run here."""


class Incorrect(Exception):
    """Raise this in a check, with what was wrong."""


@dataclass(frozen=True)
class Step:
    """The callable to time, and what else the harness should know about it. Only `run` is timed.

    reference: gives what `run` should return. It is compared within `tolerance`, or one that suits the dtype.
    check: any other test of correctness. It raises `Incorrect` or `AssertionError`.
    work: what one call gets done, such as `{"tokens": 512}`, which gives the metric `tokens_per_second`.
    metrics: is given the median latency once timing is over, and returns metrics of your own.
    reset: runs before every call, so that no state carries over.
    context: plain facts to store with the result, such as a batch size that the model chose.
    """

    run: Callable[[], object]
    _: KW_ONLY
    reference: Callable[[], object] | None = None
    tolerance: float | None = None
    check: Callable[[], object] | None = None
    work: Mapping[str, float] = field(default_factory=dict)
    metrics: Callable[[float], Iterable[Metric]] | None = None
    reset: Callable[[], object] | None = None
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A function that sets up work and returns the step to time."""

    function: Callable[..., Any]
    name: str
    params: Grids | Callable[..., Grids] | None
    nightly: Grids | Callable[..., Grids] | None
    preload: Callable[..., object] | None
    micro: bool
    fork: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def cases(self, overrides: Grid, **given: Any) -> list[tuple[dict[str, Any], bool]]:
        """Each case's parameters, and whether it is in the nightly profile. `overrides` replaces whole axes."""
        grids = [
            {name: _axis(overrides.get(name, values)) for name, values in grid.items()}
            for grid in _grids(self.params, given)
        ]
        if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_CASES:
            raise ValueError(f"`params` makes over {MAX_CASES:,} cases. Use fewer values.")
        for grid in grids:
            self._check(grid, given)
        subsets = [
            {name: _axis(values) for name, values in subset.items() if name not in overrides}
            for subset in _grids(self.nightly, given)
        ]
        if grids and (unknown := {name for subset in subsets for name in subset}.difference(*grids)):
            raise ValueError(f"`nightly` names '{min(unknown)}', which is not in `params`.")
        points = (dict(zip(grid, row, strict=True)) for grid in grids for row in itertools.product(*grid.values()))
        cases = [
            (point, any(all(point.get(name) in values for name, values in subset.items()) for subset in subsets))
            for point in {encode_params(point): point for point in points}.values()
        ]
        if cases and subsets and not any(nightly for _, nightly in cases):
            raise ValueError("`nightly` matches no case. Use values from `params`, or `nightly=[]` for none.")
        return cases

    def _check(self, grid: Mapping[str, list[Any]], given: Mapping[str, Any]) -> None:
        signature = inspect.signature(self.function)
        for name, values in grid.items():
            if name in given:
                raise ValueError(f"'{name}' is supplied by nightbench. Give the parameter another name.")
            if not values:
                raise ValueError(f"the parameter '{name}' has no values.")
            for value in values:
                if not isinstance(value, str | int | float | None):
                    raise ValueError(
                        f"the parameter '{name}' has the value {value!r}. Values are stored, so use a string, "
                        "number, boolean or None, and convert it in the benchmark."
                    )
        try:
            signature.bind(**grid, **{name: None for name in given if name in signature.parameters})
        except TypeError as error:
            raise ValueError(f"{error}. The function's arguments must be the names in `params`.") from None


def call_with(function: Callable[..., Any], available: Mapping[str, Any], **always: Any) -> Any:
    """Call the function with `always`, and with those of the available arguments that it names."""
    wanted = inspect.signature(function).parameters
    return function(**{name: value for name, value in available.items() if name in wanted} | always)


def _axis(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _grids(declared: Grids | Callable[..., Grids] | None, given: Mapping[str, Any]) -> list[Grid]:
    grids = call_with(declared, given) if callable(declared) else declared
    listed = [grids or {}] if isinstance(grids, Mapping | None) else list(grids)
    if not all(isinstance(grid, Mapping) for grid in listed):
        raise ValueError('`params` and `nightly` take a dict such as {"size": [256, 1024]}, or a list of such dicts.')
    return listed


@overload
def benchmark(function: Callable[..., Any], /) -> Benchmark: ...
@overload
def benchmark(
    *,
    params: Grids | Callable[..., Grids] | None = None,
    nightly: Grids | Callable[..., Grids] | None = None,
    name: str | None = None,
    preload: Callable[..., object] | None = None,
    micro: bool = False,
    fork: bool = True,
) -> Callable[[Callable[..., Any]], Benchmark]: ...
def benchmark(
    function: Callable[..., Any] | None = None,
    /,
    *,
    params: Grids | Callable[..., Grids] | None = None,
    nightly: Grids | Callable[..., Grids] | None = None,
    name: str | None = None,
    preload: Callable[..., object] | None = None,
    micro: bool = False,
    fork: bool = True,
) -> Benchmark | Callable[[Callable[..., Any]], Benchmark]:
    """Mark a function that sets up work and returns (or yields) the step to time: a callable or a `Step`.

    The function takes its parameters by name, and `device` and `options` if it wants them.

    params: the values of each parameter. Every combination is a case. A list of dicts joins several grids.
    nightly: the values that the nightly profile keeps, in the same form. By default it keeps every case.
        Either may be a function of `device` and `options`.
    preload: imports what a case needs, in the parent process, so that later cases need not. It may take
        any of the benchmark's arguments, and must not compute.
    micro: on CUDA, time each call with events, after flushing the L2 cache.
    fork: False starts a fresh interpreter for each case.
    """

    def declare(function: Callable[..., Any]) -> Benchmark:
        return Benchmark(
            function=function,
            name=name or function.__name__,
            params=params,
            nightly=nightly,
            preload=preload,
            micro=micro,
            fork=fork,
        )

    if function is not None and not callable(function):
        raise TypeError("write @benchmark(params={...}), with the keyword")
    return declare(function) if function else declare
