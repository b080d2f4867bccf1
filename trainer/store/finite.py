"""Finds NaN and infinity in a model, as an update can leave from finite gradients."""

import torch
from torch import nn

from trainer.distributed.shards import local_part


@torch.no_grad()
def find_broken(model: nn.Module) -> set[str]:
    """A phrase for each fault in this rank's tensors. Infinity is no fault in a buffer."""
    faults = set()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        is_float = tensor.is_floating_point() or tensor.is_complex()
        if nn.parameter.is_lazy(tensor) or not is_float or tensor.dtype.itemsize == 1:
            continue
        part = local_part(tensor)
        if part.sum().isfinite():  # Far faster than isfinite, which settles the suspects.
            continue
        if part.isnan().any():
            faults.add(f"{name} holds NaN")
        if isinstance(tensor, nn.Parameter) and part.isinf().any():
            faults.add(f"{name} holds infinity")
    return faults
