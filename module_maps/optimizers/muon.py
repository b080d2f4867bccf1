"""Muon for every matrix and convolution kernel. Vectors can't be orthogonalized, and get AdamW.

`adamw_lr`, `betas` and `eps` are for those. `scaling` is torch's `adjust_lr_fn`.
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

from module_maps.optimizers._muon import Muon, Scaling
from module_maps.optimizers._stepping import Beta
from trainer import BaseTrainer, Group, parameter_groups


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 0.02,
    momentum: Beta = 0.95,
    nesterov: bool = True,
    ns_steps: PositiveInt = 5,
    scaling: Scaling = "original",
    weight_decay: NonNegativeFloat = 0.1,
    adamw_lr: NonNegativeFloat | None = 1e-3,
    betas: tuple[Beta, Beta] = (0.9, 0.95),
    eps: NonNegativeFloat = 1e-8,
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    return Muon(
        parameter_groups(model, groups, decay_norms_and_biases),
        {parameter for parameter in model.parameters() if parameter.ndim > 1},
        adamw_lr,
        lr=lr,
        momentum=momentum,
        nesterov=nesterov,
        ns_steps=ns_steps,
        scaling=scaling,
        weight_decay=weight_decay,
        betas=betas,
        eps=eps,
    )
