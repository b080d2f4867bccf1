"""Lion (Chen et al. 2023): the sign of an interpolated momentum.

It wants a rate 3 to 10 times lower than AdamW's, and a weight decay as many times higher.
"""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from module_maps.optimizers._stepping import Beta, GroupwiseOptimizer, blended
from trainer import BaseTrainer, Group, parameter_groups


class Lion(GroupwiseOptimizer):
    def step_group(self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]) -> None:
        momenta = self.buffers(weights, "momentum")
        directions = [each.sign_() for each in blended(grads, momenta, group["betas"][0])]
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, directions, alpha=-group["lr"])
        torch._foreach_lerp_(momenta, grads, 1 - group["betas"][1])


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 1e-4,
    betas: tuple[Beta, Beta] = (0.9, 0.99),
    weight_decay: NonNegativeFloat = 0.0,
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    parameters = parameter_groups(model, groups, decay_norms_and_biases)
    return Lion(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
