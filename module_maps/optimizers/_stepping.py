"""What the optimizers that torch doesn't have share."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

#: The decay of a running average.
Beta = Annotated[float, Field(ge=0, lt=1)]


class GroupwiseOptimizer(torch.optim.Optimizer):
    def step_group(self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]) -> None:
        raise NotImplementedError

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                # Under fsdp, one kernel can't take both shards and replicated scalars.
                by_type: dict[type, list[Any]] = {}
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_type.setdefault(type(parameter), []).append(parameter)
                for weights in by_type.values():
                    self.step_group(group, weights, [_dense(weight.grad) for weight in weights])
        return loss

    def buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        """Each weight's state of that name, which starts as zeros."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def whole(tensor: Any) -> Tensor:
    """All of a tensor that fsdp may have sharded."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient
