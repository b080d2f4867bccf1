"""A whole update with no optimizer stage: Nesterov momentum, as in Goyal et al. 2017.

`lr` is the rate for `reference_batch_size` samples, and is scaled to the global batch. It rises
from `lr` to the scaled rate over `warmup_epochs`, and is multiplied by `gamma` at each of
`decay_epochs`. Norms and biases get no weight decay.
"""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

from trainer import BaseTrainer, OptsError, parameter_groups

uses_optimizer = False


def gen_param_update_builder_fun(
    self: BaseTrainer,
    model: nn.Module,
    optimizer: None,
    *,
    lr: NonNegativeFloat = 0.1,
    reference_batch_size: PositiveInt = 256,
    momentum: NonNegativeFloat = 0.9,
    weight_decay: NonNegativeFloat = 1e-4,
    warmup_epochs: NonNegativeFloat = 0.0,
    decay_epochs: tuple[NonNegativeFloat, ...] = (30.0, 60.0, 80.0),
    gamma: NonNegativeFloat = 0.1,
) -> Callable[[int], dict[str, float]]:
    if self.steps_per_epoch is None and (warmup_epochs or decay_epochs):
        raise OptsError(
            "nesterov_step counts epochs, and the training data has no length: "
            "set update.decay_epochs=[] and update.warmup_epochs=0"
        )
    steps_per_epoch = self.steps_per_epoch or 1
    scaled = lr * self.global_batch_size / reference_batch_size
    first = min(lr, scaled)
    groups = parameter_groups(model, decay_norms_and_biases=False)
    sgd = torch.optim.SGD(
        groups, scaled, momentum, weight_decay=weight_decay, nesterov=momentum > 0
    )

    def update(step: int) -> dict[str, float]:
        epoch = step / steps_per_epoch
        rate = first + (scaled - first) * epoch / warmup_epochs if epoch < warmup_epochs else scaled
        rate *= gamma ** sum(epoch >= each * self.length_scale for each in decay_epochs)
        for group in sgd.param_groups:
            group["lr"] = rate
        sgd.step()
        return {"lr": rate}

    return update
