"""Reads what a forward pass returns, and keeps the weighted means of its scalars."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trainer.distributed.ranks import Ranks
from trainer.errors import TrainingError

#: A Python number where reading it is free, and a tensor where it would wait for a GPU.
Number = Any


def read_outputs(returned: Any) -> dict[str, Any]:
    """The forward pass's outputs as a dict, with a scalar `loss`."""
    outputs = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss = outputs.get("loss")
    if not isinstance(loss, Tensor):
        got = f"a dict of {list(outputs)}" if isinstance(returned, Mapping) else type(loss).__name__
        raise TrainingError(
            f'forward must return the loss as a tensor, or a dict with one as "loss"; got {got}'
        )
    if loss.ndim:
        if loss.numel() != 1:
            raise TrainingError(
                f"forward must return the mean loss, not one of {tuple(loss.shape)}"
            )
        outputs["loss"] = loss.reshape(())
    return outputs


def weight_of(outputs: dict[str, Any], size: int) -> Number:
    """What the loss is the mean over. A filler batch, of size 0, counts for nothing."""
    weight = outputs.get("weight")
    if weight is None or size == 0:
        return size
    if isinstance(weight, Tensor) and weight.numel() != 1:
        raise TrainingError(f'"weight" must be one number, not a tensor of {tuple(weight.shape)}')
    weight = as_number(weight)
    if not isinstance(weight, Tensor) and weight < 0:
        raise TrainingError(f'"weight" can\'t be negative; got {weight}')
    return weight


def is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu


def as_number(value: Any) -> Number:
    if not isinstance(value, Tensor):
        return value
    return value.item() if is_free_to_read(value) else value.detach().reshape(()).double()


def weighted(value: Number, weight: Number) -> Number:
    """The product, except that the mean over nothing, which is NaN, gives 0."""
    if isinstance(weight, Tensor):
        return torch.where(weight == 0, 0.0, value * weight)
    return value * weight if weight else 0.0


class Tally:
    def __init__(self) -> None:
        #: For each name, the sum of value times weight, and the sum of the weights.
        self.sums: dict[str, tuple[Number, Number]] = {}

    def add(self, outputs: dict[str, Any], weight: Number) -> None:
        for name, value in outputs.items():
            is_scalar = (
                value.ndim == 0 if isinstance(value, Tensor) else isinstance(value, int | float)
            )
            if is_scalar and name != "weight":
                total, weights = self.sums.get(name, (0.0, 0))
                self.sums[name] = total + weighted(as_number(value), weight), weights + weight

    def means(self, ranks: Ranks) -> dict[str, float]:
        """Over all the ranks, each of which must call this. What has no weight is left out."""
        own = {name: (float(total), float(weight)) for name, (total, weight) in self.sums.items()}
        merged: dict[str, tuple[float, float]] = {}
        for sums in ranks.everyones(own):
            for name, (total, weight) in sums.items():
                before = merged.get(name, (0.0, 0.0))
                merged[name] = before[0] + total, before[1] + weight
        return {name: total / weight for name, (total, weight) in merged.items() if weight}
