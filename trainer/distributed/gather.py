"""Joins the ranks' rows of a tensor, and sends each row's gradient home."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from trainer.distributed.ranks import Ranks


def gather_rows(tensor: Tensor, ranks: Ranks) -> Tensor:
    """Every rank's rows, in the order of the global batch. Their numbers may differ."""
    if ranks.world_size == 1:
        return tensor
    own = [len(tensor) if rank == ranks.rank else 0 for rank in range(ranks.world_size)]
    return _Gather.apply(tensor, ranks.total(own), ranks.rank)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, counts: list[int], rank: int) -> Tensor:
        padded = tensor.new_zeros(max(counts), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        pieces = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(pieces, padded)
        context.rows = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
        return torch.cat([piece[:count] for piece, count in zip(pieces, counts, strict=True)])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        summed = gradients[0].clone(memory_format=torch.contiguous_format)
        dist.all_reduce(summed)
        return summed[context.rows], None, None
