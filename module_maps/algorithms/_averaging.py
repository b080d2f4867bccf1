"""What ema and swa share: a running average of the weights, which is what gets evaluated."""

from typing import Any

import torch
from torch import Tensor

from trainer import Algorithm, BaseTrainer


class Averaging(Algorithm):
    """Buffers such as BatchNorm's statistics are averaged with the parameters."""

    order = 90
    is_alike_on_all_ranks = True

    def on_setup(self, trainer: BaseTrainer) -> None:
        self._averages = {name: each.detach().clone() for name, each in _weights(trainer).items()}
        self.count = 0

    @torch.no_grad()
    def add(self, trainer: BaseTrainer, share: float) -> None:
        """Move the average this `share` of the way to the model's weights."""
        # By type, since under fsdp one kernel can't take both shards and whole tensors.
        by_type: dict[type, tuple[list[Tensor], list[Tensor]]] = {}
        for name, weight in _weights(trainer).items():
            averages, weights = by_type.setdefault(type(self._averages[name]), ([], []))
            averages.append(self._averages[name])
            weights.append(weight)
        for averages, weights in by_type.values():
            torch._foreach_lerp_(averages, weights, share)
        self.count += 1

    def on_weights(self, trainer: BaseTrainer, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**weights, **self._averages} if self.count else weights

    def state_dict(self) -> dict[str, Any]:
        return {"averages": self._averages, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        for name, average in self._averages.items():
            average.copy_(state["averages"][name])


def _weights(trainer: BaseTrainer) -> dict[str, Tensor]:
    """A tied weight counts once."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, value in trainer.model.state_dict(keep_vars=True).items():
        if isinstance(value, Tensor) and value.is_floating_point():
            first_names.setdefault(id(value), (name, value))
    return dict(first_names.values())
