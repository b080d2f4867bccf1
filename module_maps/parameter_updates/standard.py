"""Clips the gradients, sets the learning rate by a schedule, and steps the optimizer.

`warmup` is a number of steps or a share of the run, over which the rate rises linearly.
"""

from collections.abc import Callable
from typing import Any

from pydantic import PositiveFloat
from torch import nn

from trainer import BaseTrainer, Component, Length, Progress, reference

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
    share_at = schedule.build()

    def update(step: int) -> None:
        if clip_norm is not None:
            self.clip_gradients(clip_norm)
        progress = Progress(step, self, warmup)
        share = share_at(progress)
        if step < progress.warmup_steps:
            share *= (step + 1) / progress.warmup_steps
        for each in optimizers:
            for group in each.param_groups:
                _set_rate(group, share)
            each.step()

    return update


def _set_rate(group: dict[str, Any], share: float) -> None:
    """A rate that a hook has changed since the last step moves the whole schedule with it."""
    full, last = group.setdefault("full_lr", group["lr"]), group.get("scheduled_lr", group["lr"])
    if group["lr"] != last:
        full = group["full_lr"] = full * group["lr"] / last if last else group["lr"]
    group["lr"] = group["scheduled_lr"] = full * share
