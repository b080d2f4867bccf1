"""Outlines and copies of batches, and the undoing of what a trial does to tensors."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trainer.engine.fingerprint import extent


def signature(batch: Any) -> str:
    """Batches of one signature can share a trace, unless the forward pass reads their numbers."""
    leaves, structure = pytree.tree_flatten(batch)
    outlines = [(each.dtype, *each.shape) if _is_plain(each) else type(each) for each in leaves]
    return f"{structure.num_nodes}{outlines}"


def copy_of(batch: Any) -> Any:
    """With its strides, and a tensor that it holds twice copied once: the guards check both."""
    copies: dict[int, Tensor] = {}

    def copied(tensor: Any) -> Any:
        if not _is_plain(tensor) or tensor.requires_grad or not tensor.numel():
            return tensor
        if id(tensor) not in copies:
            copies[id(tensor)] = with_strides(tensor, Tensor.clone)
        return copies[id(tensor)]

    return pytree.tree_map(copied, batch)


def with_strides(tensor: Tensor, copy: Callable[[Tensor], Tensor]) -> Tensor:
    """`copy` gets the memory that the tensor lies on, so overlapping windows stay one text."""
    flat = copy(tensor.as_strided((extent(tensor),), (1,)))
    return flat.as_strided(tensor.shape, tensor.stride())


def version_of(tensor: Tensor) -> int:
    """Counts the changes in place. torch keeps no count for what `inference_mode` has made."""
    return 0 if tensor.is_inference() else tensor._version


def tensors_in(batches: Any) -> list[Tensor]:
    return [each for each in pytree.tree_leaves(batches) if isinstance(each, Tensor)]


def snapshot(tensors: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(each, each.detach().clone()) for each in dict.fromkeys(tensors)]


def restore(saved: Iterable[tuple[Tensor, Tensor]]) -> None:
    for tensor, before in saved:
        if not torch.equal(tensor, before):  # One that wasn't written to may be read-only.
            tensor.data.copy_(before)


def _is_plain(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested
