"""LAMB (You et al. 2019): AdamW's step, scaled in each tensor to the norm of its weights."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from module_maps._sharding import whole
from module_maps.optimizers._stepping import Beta, GroupwiseOptimizer
from trainer import BaseTrainer, Group, parameter_groups


class Lamb(GroupwiseOptimizer):
    def step_group(self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]) -> None:
        first, second = group["betas"]
        means, squares = self.buffers(weights, "exp_avg"), self.buffers(weights, "exp_avg_sq")
        torch._foreach_lerp_(means, grads, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, grads, grads, 1 - second)
        for weight, mean, square in zip(weights, means, squares, strict=True):
            count = self.state[weight]["count"] = self.state[weight].get("count", 0) + 1
            deviation = (square / (1 - second**count)).sqrt_().add_(group["eps"])
            update = (mean / (1 - first**count)).div_(deviation)
            update.add_(weight, alpha=group["weight_decay"])
            weight_norm, update_norm = whole(weight.norm()), whole(update.norm())
            trust = torch.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1)
            weight.sub_(update.mul_(trust * group["lr"]))


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 1e-3,
    betas: tuple[Beta, Beta] = (0.9, 0.999),
    eps: NonNegativeFloat = 1e-6,
    weight_decay: NonNegativeFloat = 0.01,
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    parameters = parameter_groups(model, groups, decay_norms_and_biases)
    return Lamb(parameters, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
