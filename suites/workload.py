"""A model with its inputs, from whichever library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from nightbench import Skip

Conversion = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True, kw_only=True)
class Workload:
    module: torch.nn.Module
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    targets: torch.Tensor | None = None  # the classes, where the first output is logits
    work: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def tensors(self) -> list[torch.Tensor]:
        """The weights and the inputs."""
        return [*self.module.parameters(), *_tensors_in((self.args, self.kwargs))]

    def outputs(self, forward: Callable[..., Any]) -> list[torch.Tensor]:
        return _tensors_in(forward(*self.args, **self.kwargs))

    def loss(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        if self.targets is not None:
            return torch.nn.functional.cross_entropy(outputs[0].flatten(0, -2), self.targets.flatten())
        if not (trained := [output for output in outputs if output.requires_grad]):
            raise Skip("the model's output has no gradient, so it cannot be trained")
        if trained[0].ndim == 0:
            return trained[0]  # the model's own loss
        # Squared, since the plain mean of a softmax or a normalisation is a constant, whose gradient is noise.
        return sum(output.square().mean() for output in trained)

    def converted(self, convert: Conversion) -> Workload:
        """With each tensor converted. The module changes in place.

        `Module.to` would untie shared weights on the way to XLA, and leave behind tensors that are plain attributes.
        """
        done: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # holding the original keeps its id from being reused

        def once(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in done:
                with torch.no_grad():
                    new = convert(tensor)
                if new is not tensor and isinstance(tensor, torch.nn.Parameter):
                    new = torch.nn.Parameter(new, tensor.requires_grad)
                done[id(tensor)] = tensor, new
            return done[id(tensor)][1]

        for owner in self.module.modules():
            for name, value in {**vars(owner), **owner._buffers, **owner._parameters}.items():
                if isinstance(value, torch.Tensor) and once(value) is not value:
                    setattr(owner, name, once(value))
        args, kwargs, targets = tree_map_only(torch.Tensor, once, (self.args, self.kwargs, self.targets))
        return replace(self, args=args, kwargs=kwargs, targets=targets)

    def cast(self, dtype: torch.dtype) -> Workload:
        """With `dtype` in place of float32. What a model keeps in another type, it keeps on purpose."""
        return self.converted(lambda tensor: tensor.to(dtype) if tensor.dtype == torch.float32 else tensor)

    def copy(self, convert: Conversion) -> Workload:
        return replace(self, module=deepcopy(self.module)).converted(convert)


def _tensors_in(nested: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]
