"""Runs convolutions on channels-last activations, wherever none of the user's code can see them.

Weights keep their layout, and each region's output is made contiguous again, so `.view` works.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def channels_last(model: nn.Module) -> Iterator[int]:
    """Gives the number of regions."""
    hooks = []
    for region in _regions(model):
        hooks += [region.register_forward_pre_hook(_enter), region.register_forward_hook(_leave)]
    try:
        yield len(hooks) // 2
    finally:
        for hook in hooks:
            hook.remove()


def _regions(module: nn.Module) -> Iterator[nn.Module]:
    """The largest parts that hold a convolution and take any layout."""
    inside = list(module.modules())
    if len(inside) > 1 and any(isinstance(each, nn.Conv2d) for each in inside):
        is_called = not isinstance(module, nn.ModuleList | nn.ModuleDict)
        if is_called and all(map(_takes_any_layout, inside)):
            yield module
        else:
            for child in module.children():
                yield from _regions(child)


def _takes_any_layout(module: nn.Module) -> bool:
    """By the class that wrote its `forward`: a parent's promise doesn't cover a child's code."""
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    are_hooks_safe = all(getattr(hook, "supports_channels_last", False) for hook in hooks)
    if not are_hooks_safe:
        return False
    if isinstance(module, nn.Conv2d):
        shape = module.out_channels, module.in_channels // module.groups, *module.kernel_size
        if is_narrow_shortcut(shape, module.stride):
            return False
    for owner in (module, *type(module).__mro__):
        if "supports_channels_last" in vars(owner):
            return bool(vars(owner)["supports_channels_last"])
        # Activation checkpointing wraps an instance's own forward in a partial.
        if "forward" in vars(owner) and not isinstance(vars(owner)["forward"], partial):
            return isinstance(owner, type) and owner.__module__.startswith("torch.nn.modules.")
    return False


def is_narrow_shortcut(weight_shape: tuple[int, ...], stride: tuple[int, ...]) -> bool:
    """On channels-last input, torch 2.13's CPU backward pass for these corrupts the heap."""
    return weight_shape[1] < 16 and weight_shape[2:] == (1, 1) and stride != (1, 1)


def _enter(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.to(memory_format=torch.channels_last) if _is_image(x) else x for x in inputs)


def _leave(_: nn.Module, __: Any, output: Any) -> Any:
    return output.contiguous() if _is_image(output) else output


def _is_image(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4
