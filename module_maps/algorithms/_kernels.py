"""Sorts tensors for torch's kernels that take many at once."""

from collections.abc import Sequence

from torch import Tensor


def alike(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Their places, in groups. Under fsdp, one kernel can't take both shards and whole tensors."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for place, tensor in enumerate(tensors):
        groups.setdefault((type(tensor), tensor.dtype), []).append(place)
    return list(groups.values())
