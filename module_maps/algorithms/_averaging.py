"""What ema and swa share: a running average of the weights, which is what gets evaluated."""

from typing import Any

import torch
from torch import Tensor, nn

from module_maps._sharding import alike
from trainer import Algorithm, BaseTrainer


class Averaging(Algorithm):
    """Buffers such as BatchNorm's statistics are averaged with the parameters."""

    order = 90
    is_alike_on_all_ranks = True

    def on_setup(self, trainer: BaseTrainer) -> None:
        slots = _slots(trainer.model)
        names, weights = list(slots), [table[key] for table, key in slots.values()]
        # In half precision, a small share of the way would round to nothing.
        averages = [
            each.detach().to(torch.promote_types(each.dtype, torch.float32), copy=True)
            for each in weights
        ]
        self._averages, self.count = dict(zip(names, averages, strict=True)), 0
        self._groups = [
            ([averages[place] for place in places], [slots[names[place]] for place in places])
            for places in alike(weights)
        ]

    @torch.no_grad()
    def add(self, share: float) -> None:
        """Move the average this `share` of the way to the model's weights."""
        for averages, slots in self._groups:
            weights, dtype = [table[key] for table, key in slots], averages[0].dtype
            if weights[0].dtype != dtype:
                weights = [weight.to(dtype) for weight in weights]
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


def _slots(model: nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    """Where each weight to average is held, since a module may assign a buffer anew.

    A tied weight counts once. A mask of infinities is left out: their average would be NaN.
    """
    homes: dict[int, tuple[dict[str, Any], str]] = {}
    for module in model.modules():
        homes |= {id(p): (module._parameters, key) for key, p in module._parameters.items()}
        for key, buffer in module.named_buffers(recurse=False):
            if buffer.isfinite().all():
                homes[id(buffer)] = module._buffers, key
    return {
        name: homes.pop(id(value))
        for name, value in model.state_dict(keep_vars=True).items()
        if id(value) in homes and (value.is_floating_point() or value.is_complex())
    }
