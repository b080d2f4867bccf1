"""Tensors that FSDP has cut along their first dimension, one piece for each rank."""

import sys
from typing import Any

import torch
from torch import Tensor


def is_sharded(value: Any) -> bool:
    # Importing DTensor takes half a second, and without it nothing can be sharded.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_part(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def local_rows(tensor: Any) -> slice:
    """Which rows of the whole this rank holds."""
    mesh = tensor.device_mesh
    rows = -(-len(tensor) // mesh.size())
    start = min(rows * mesh.get_local_rank(), len(tensor))
    return slice(start, min(start + rows, len(tensor)))


def shard_like(rows: Tensor, like: Any) -> Tensor:
    """This rank's rows of a tensor, as a sharded tensor of the same shape as `like`."""
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(
        rows.to(like.device),
        like.device_mesh,
        like.placements,
        shape=like.shape,
        stride=like.stride(),
    )


@torch.no_grad()
def whole_on_first_rank(state: dict[str, Any], rank: int) -> dict[str, Any]:
    """A state dict with its shards joined, one tensor at a time. Every rank must call this."""
    whole = {}
    for name, value in state.items():
        value = value.full_tensor() if is_sharded(value) else value
        if rank == 0:
            whole[name] = value.cpu() if isinstance(value, Tensor) else value
    return whole
