"""Stochastic gradient descent, with or without momentum.

`groups` is a list of {pattern, lr, weight_decay}; a parameter joins the first that matches.
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat
from torch import nn

from trainer import BaseTrainer, Group, OptsError, parameter_groups


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 0.01,
    momentum: NonNegativeFloat = 0.0,
    nesterov: bool = False,
    weight_decay: NonNegativeFloat = 0.0,
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    if nesterov and not momentum:
        raise OptsError("sgd: nesterov needs a momentum above 0")
    parameters = parameter_groups(model, groups, decay_norms_and_biases)
    return torch.optim.SGD(parameters, lr, momentum, weight_decay=weight_decay, nesterov=nesterov)
