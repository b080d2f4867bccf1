"""SGD with momentum."""

import torch
from torch import nn

from trainer import BaseTrainer


def gen_optimizer_fun(
    self: BaseTrainer, model: nn.Module, *, lr: float = 0.01, momentum: float = 0.9
) -> torch.optim.Optimizer:
    """A torch optimizer, or a dict of them."""
    return torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
