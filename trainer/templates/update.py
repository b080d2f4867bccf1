"""Clips the gradient, and steps the optimizer."""

from collections.abc import Callable

import torch
from torch import nn

from trainer import BaseTrainer

uses_optimizer = True


def gen_param_update_builder_fun(
    self: BaseTrainer, model: nn.Module, optimizer: torch.optim.Optimizer, *, clip_norm: float = 1.0
) -> Callable[[int], None]:
    def update(step: int) -> None:
        """Called once a step, with the final gradients in place. Keep counters in `self.state`."""
        self.clip_gradients(clip_norm)
        self.step_optimizer(optimizer)

    return update
