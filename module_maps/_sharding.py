"""For tensors that fsdp may have sharded."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def sharded_like(value: Tensor, other: Any) -> Tensor:
    """Every rank must have the same `value`."""
    if not is_sharded(other) or is_sharded(value):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(
        value.detach(), other.device_mesh, other.placements, src_data_rank=None
    )


def alike(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Their places, in groups for torch's kernels that take many tensors at once. One call can't
    take both shards and whole tensors."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for place, tensor in enumerate(tensors):
        groups.setdefault((type(tensor), tensor.dtype), []).append(place)
    return list(groups.values())
