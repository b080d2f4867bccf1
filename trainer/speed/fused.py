"""Switches torch's own optimizers to their fused kernels: one pass over each parameter."""

from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer


def fuse(optimizer: Optimizer) -> None:
    """Leaves subclasses alone, and groups whose kernels the user has chosen."""
    if type(optimizer) not in (Adam, AdamW, SGD):
        return
    positions = [i for i, group in enumerate(optimizer.param_groups) if _can_fuse(group)]
    for position in positions:
        optimizer.param_groups[position]["fused"] = True
    if type(optimizer) is SGD and positions:
        optimizer.register_step_pre_hook(lambda sgd, *_: _choose_for_step(sgd, positions))


def _can_fuse(group: dict[str, Any]) -> bool:
    is_unchosen = group["fused"] is None and group["foreach"] is None
    is_plain = not (group["differentiable"] or group.get("capturable"))
    return (is_unchosen and is_plain and not isinstance(group["lr"], torch.Tensor)) and all(
        type(p) is nn.Parameter and p.dtype in (torch.float32, torch.float64) and p.is_contiguous()
        for p in group["params"]
    )


def _choose_for_step(sgd: Optimizer, positions: list[int]) -> None:
    """Fused SGD takes no sparse gradient, and no mix of parameters with and without momentum."""
    for group in map(sgd.param_groups.__getitem__, positions):
        group["fused"] = all(
            not p.grad.is_sparse and (not group["momentum"] or sgd.state.get(p))
            for p in group["params"]
            if p.grad is not None
        )
