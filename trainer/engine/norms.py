"""The norm and scaling of gradients, whether they are dense, sparse or sharded."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor

from trainer.distributed.shards import is_sharded, local_part
from trainer.engine.tally import Number, is_free_to_read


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


def clip(parameters: Iterable[Tensor], norm: Tensor, max_norm: float) -> None:
    factor = torch.clamp(max_norm / (norm + 1e-6), max=1.0)
    if not is_free_to_read(factor) or factor < 1:
        scale_gradients(parameters, factor)


def _norm(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        return torch.zeros(())
    # On the CPU, a norm takes one thread and a dot product all of them.
    large = [each.view(-1) for each in tensors if _is_for_dot(each)]
    small = [each for each in tensors if not _is_for_dot(each)] if large else tensors
    norms = [*(torch._foreach_norm(small) if small else ()), *(t.dot(t).sqrt_() for t in large)]
    return torch.linalg.vector_norm(torch.stack(norms))


def _is_for_dot(tensor: Tensor) -> bool:
    is_large = tensor.numel() >= 1 << 16 and tensor.is_cpu
    return is_large and tensor.dtype == torch.float32 and tensor.is_contiguous()
