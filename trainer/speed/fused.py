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
    if positions:
        optimizer.register_step_pre_hook(lambda stepping, *_: _prepare(stepping, positions))


def _can_fuse(group: dict[str, Any]) -> bool:
    is_unchosen = group["fused"] is None and group["foreach"] is None
    is_plain = not (group["differentiable"] or group.get("capturable"))
    return (is_unchosen and is_plain and not isinstance(group["lr"], torch.Tensor)) and all(
        type(p) is nn.Parameter and p.dtype in (torch.float32, torch.float64) and p.is_contiguous()
        for p in group["params"]
    )


def _prepare(optimizer: Optimizer, positions: list[int]) -> None:
    is_sgd, state = type(optimizer) is SGD, optimizer.state
    for group in map(optimizer.param_groups.__getitem__, positions):
        # Fused SGD takes no sparse gradient, and no mix of parameters with and without momentum.
        fits, has_momentum = True, is_sgd and group["momentum"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            if gradient.is_sparse or (has_momentum and not state.get(parameter)):
                fits = False
            if not (gradient.is_contiguous() or gradient.is_sparse):
                # A stage put it there. The CPU's kernels would read it in the wrong order.
                parameter.grad = gradient.contiguous()
        if is_sgd:
            group["fused"] = fits
