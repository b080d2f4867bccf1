"""Clips the gradients, sets the learning rate by a schedule, and steps the optimizer.

`schedule` may also be any of torch's schedulers, such as torch.optim.lr_scheduler:StepLR.
`warmup` is a number of steps or a share of the run, over which the rate rises linearly.
"""

from collections.abc import Callable
from typing import Any

from pydantic import PositiveFloat
from torch import nn
from torch.optim import LBFGS

from module_maps.parameter_updates._rates import Schedulers, Shares
from trainer import BaseTrainer, Component, Length, OptsError, Progress, reference

uses_optimizer = True


def gen_param_update_builder_fun(
    self: BaseTrainer,
    model: nn.Module,
    optimizer: Any,
    *,
    schedule: Component = reference("schedule", "constant"),
    warmup: Length = 0,
    clip_norm: PositiveFloat | None = None,
) -> Callable[[int], None]:
    optimizers = list(optimizer.values()) if isinstance(optimizer, dict) else [optimizer]
    if clip_norm is not None and any(isinstance(each, LBFGS) for each in optimizers):
        raise OptsError("clip_norm can't act on LBFGS, which computes gradients of its own")
    is_scheduler = schedule.first_parameter == "optimizer"
    rates = (Schedulers if is_scheduler else Shares)(self, optimizers, schedule)

    def update(step: int) -> None:
        if clip_norm is not None:
            self.clip_gradients(clip_norm)
        progress = Progress(step, self, warmup)
        rates.step(progress, min(1.0, (step + 1) / max(1, progress.warmup_steps)))

    # A schedule of the user's own might look at the gradients.
    is_built_in = getattr(schedule.target, "__module__", "").startswith("module_maps.")
    update.uses_only_pieces = is_built_in  # type: ignore[attr-defined]
    return update
