"""What the optimizers that torch doesn't have share."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from module_maps._sharding import alike

#: The decay of a running average.
Beta = Annotated[float, Field(ge=0, lt=1)]


class GroupwiseOptimizer(torch.optim.Optimizer):
    def step_group(self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]) -> None:
        raise NotImplementedError

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                moved = [each for each in group["params"] if each.grad is not None]
                for places in alike(moved):
                    weights = [moved[place] for place in places]
                    self.step_group(group, weights, [_dense(weight.grad) for weight in weights])
        return loss

    def buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        """Each weight's state of that name, which starts as zeros."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def blended(starts: list[Tensor], ends: list[Tensor], share: float) -> list[Tensor]:
    """torch 2.11 can't take `_foreach_lerp` of shards."""
    return [start.lerp(end, share) for start, end in zip(starts, ends, strict=True)]


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient
