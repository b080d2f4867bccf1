"""The norm and scaling of gradients, whether they are dense, sparse or sharded."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor

from trainer.distributed.shards import is_sharded, local_part
from trainer.engine.tally import Number


@torch.no_grad()
def gradient_norm(parameters: Iterable[Tensor]) -> Tensor:
    """The L2 norm of all the gradients together. Under fsdp, every rank must call this."""
    whole, shards = [], []
    for parameter in parameters:
        gradient = parameter.grad
        if gradient is None:
            continue
        if type(gradient) is not Tensor and is_sharded(gradient):
            shards.append(local_part(gradient))
        else:
            whole.append(gradient.coalesce().values() if gradient.is_sparse else gradient)
    if not shards:
        return _norm(whole)
    squared = _norm(shards).square()
    dist.all_reduce(squared)
    return (squared + _norm(whole).square()).sqrt()


@torch.no_grad()
def scale_gradients(parameters: Iterable[Tensor], factor: Number) -> None:
    gradients = [local_part(p.grad) for p in parameters if p.grad is not None]
    if not gradients:
        return
    if isinstance(factor, Tensor) and gradients[0].dtype == torch.float32:
        factor = factor.float()  # With another type, CUDA launches a kernel for each gradient.
    torch._foreach_mul_(gradients, factor)


def _norm(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        return torch.zeros(())
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
