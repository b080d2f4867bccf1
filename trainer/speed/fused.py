"""Steps torch's own optimizers by their fused kernels, called directly.

That is one pass over each parameter, with none of the bookkeeping that costs a small model more
than the arithmetic does. The state is exactly what torch would keep.
"""

import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_ONE = torch.ones((), dtype=torch.float32, device="cpu")
_ADAM_OPTIONS = ("weight_decay", "eps", "amsgrad", "maximize")
_SGD_OPTIONS = ("weight_decay", "momentum", "dampening", "nesterov", "maximize")


@contextmanager
def fused(optimizer: Any) -> Iterator[bool]:
    """Whether it is. Leaves subclasses alone, and groups whose kernels the user has chosen."""
    groups = optimizer.param_groups if type(optimizer) in (Adam, AdamW, SGD) else []
    positions = [i for i, group in enumerate(groups) if _can_fuse(group)]
    for position in positions:
        groups[position]["fused"] = True
    if not positions:
        yield False
        return
    optimizer.register_step_pre_hook(lambda stepping, *_: _prepare(stepping, positions))
    # torch's schedulers put a `step` of their own there.
    if len(positions) == len(groups) and "step" not in vars(optimizer):
        optimizer.step = types.MethodType(_step, optimizer)
    try:
        yield True
    finally:
        if is_direct(optimizer):
            del optimizer.step


def is_direct(optimizer: Optimizer) -> bool:
    return getattr(optimizer.step, "__func__", None) is _step


def is_bare(optimizer: Optimizer) -> bool:
    """Whether its step runs none of the user's code."""
    if not is_direct(optimizer) or optimizer._optimizer_step_post_hooks:
        return False
    homes = (getattr(h, "__module__", "") for h in optimizer._optimizer_step_pre_hooks.values())
    are_ours = all(str(home).startswith("trainer.") for home in homes)
    return are_ours and not (_global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def can_be_launched(optimizer: Optimizer) -> bool:
    """Whether `announce` and `launch` are all that its next step would do."""
    return is_bare(optimizer) and _fits(optimizer)


def rate_type(device: torch.device) -> torch.dtype:
    """What the device's kernels read a rate as, when it is a tensor."""
    return torch.float64 if device.type == "cpu" else torch.float32


def options_of(optimizer: Optimizer) -> list[list[Any]]:
    """All that `launch` reads of each group but its rate."""
    names = _SGD_OPTIONS if type(optimizer) is SGD else (*_ADAM_OPTIONS, "betas")
    return [[*map(id, group["params"]), *map(group.get, names)] for group in optimizer.param_groups]


def announce(optimizer: Optimizer) -> None:
    for hook in optimizer._optimizer_step_pre_hooks.values():
        hook(optimizer, (optimizer,), {})


@torch.no_grad()
def launch(optimizer: Optimizer, rates: Sequence[Any]) -> None:
    """With tensors as the rates, a CUDA graph of this can follow a schedule."""
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        if weights := [each for each in group["params"] if each.grad is not None]:
            states = [optimizer.state[each] for each in weights] if _has_state(group) else []
            if not (weights[0].is_cpu or isinstance(rate, Tensor)):
                rate = float(np.float32(rate))  # As a graph has it, so that the bits are the same.
            step = _step_sgd if type(optimizer) is SGD else _step_adam
            step(group, weights, [_dense(each.grad) for each in weights], states, rate)


def _dense(gradient: Any) -> Tensor:
    """A graph's gradients are made after the hook that would see to this has run."""
    return gradient.to_dense() if gradient.is_sparse else gradient


def _step(optimizer: Optimizer, closure: Any = None) -> Any:
    groups = optimizer.param_groups
    is_watched = optimizer._optimizer_step_post_hooks or _global_optimizer_post_hooks
    if closure or is_watched or _global_optimizer_pre_hooks or not _fits(optimizer):
        return type(optimizer).step(optimizer, closure)
    announce(optimizer)
    launch(optimizer, [group["lr"] for group in groups])
    return None


def _fits(optimizer: Optimizer) -> bool:
    return all(_group_fits(optimizer, group) for group in optimizer.param_groups)


def _group_fits(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    is_marked = group["fused"] is not None if type(optimizer) is SGD else group["fused"]
    if not is_marked or isinstance(group["lr"], Tensor):
        return False  # It was added or changed since.
    weights = [each for each in group["params"] if each.grad is not None]
    if any(each.grad.is_sparse for each in weights):
        return False
    # Fused SGD takes no mix of parameters with and without momentum.
    return not group.get("momentum") or len({bool(optimizer.state.get(p)) for p in weights}) < 2


def _step_adam(
    group: dict[str, Any], weights: list[Tensor], gradients: Any, states: list[Any], rate: Any
) -> None:
    names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    for weight, state in zip(weights, states, strict=True):
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            state.update({name: torch.zeros_like(weight) for name in names[: 2 + group["amsgrad"]]})
    moments = ([state[name] for state in states if name in state] for name in names)
    counts = [state["step"] for state in states]
    # On the CPU, a number would be made into a tensor again for each count.
    torch._foreach_add_(counts, [_ONE] * len(counts) if counts[0].is_cpu else 1)
    kernel: Any = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
    options = {name: group[name] for name in _ADAM_OPTIONS}
    first, second = group["betas"]
    kernel(weights, gradients, *moments, counts, lr=rate, beta1=first, beta2=second, **options)


def _step_sgd(
    group: dict[str, Any], weights: list[Tensor], gradients: Any, states: list[Any], rate: Any
) -> None:
    is_first = bool(states) and not states[0]
    for weight, state in zip(weights, states if is_first else (), strict=False):
        state["momentum_buffer"] = torch.empty_like(weight)
    momenta = [state["momentum_buffer"] for state in states]
    options = {name: group[name] for name in _SGD_OPTIONS}
    torch._fused_sgd_(weights, gradients, momenta, lr=rate, is_first_step=is_first, **options)


def _has_state(group: dict[str, Any]) -> bool:
    return bool(group.get("momentum", True))


def _can_fuse(group: dict[str, Any]) -> bool:
    is_unchosen = group["fused"] is None and group["foreach"] is None
    is_plain = not (group["differentiable"] or group.get("capturable"))
    kinds = {type(p) is nn.Parameter and p.is_contiguous() and p.dtype for p in group["params"]}
    is_alike = kinds <= {torch.float32} or kinds <= {torch.float64}
    return is_unchosen and is_plain and is_alike and not isinstance(group["lr"], Tensor)


def _prepare(optimizer: Optimizer, positions: list[int]) -> None:
    groups = [optimizer.param_groups[position] for position in positions]
    for parameter in (each for group in groups for each in group["params"]):
        gradient = parameter.grad
        if gradient is not None and not (gradient.is_sparse or gradient.is_contiguous()):
            # A stage put it there. The CPU's kernels would read it in the wrong order.
            parameter.grad = gradient.contiguous()
    if type(optimizer) is SGD:
        for group in groups:
            group["fused"] = _group_fits(optimizer, group)
