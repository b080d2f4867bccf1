"""Adam with decoupled weight decay.

`groups` is a list of {pattern, lr, weight_decay}; a parameter joins the first that matches.
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat
from torch import nn

from module_maps.optimizers._stepping import Beta
from trainer import BaseTrainer, Group, parameter_groups


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 1e-3,
    betas: tuple[Beta, Beta] = (0.9, 0.999),
    eps: NonNegativeFloat = 1e-8,
    weight_decay: NonNegativeFloat = 0.01,
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    parameters = parameter_groups(model, groups, decay_norms_and_biases)
    return torch.optim.AdamW(parameters, lr, betas, eps, weight_decay)
