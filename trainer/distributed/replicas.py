"""Strategy `ddp`: every rank holds the whole model, and gradients are summed once a step.

The sum is taken on the parameters rather than by a wrapper around `forward`. So no way of calling
the model can bypass it, parameters may be unused or unfrozen at any step, and its order, on which
the last bits depend, is the same in every step.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from trainer.distributed.ranks import Ranks
from trainer.errors import TrainingError

_BUCKET_BYTES = 32 << 20


class Replicas:
    #: Whether every rank must run as many forward and backward passes as the others.
    needs_lockstep = False

    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        self.model, self.ranks = model, ranks
        if ranks.world_size > 1:
            _refuse_lazy(model)
            _copy_from_first([*model.parameters(), *_saved_buffers(model)])

    def call(self, function: Callable[..., Any], *arguments: Any, is_last: bool = True) -> Any:
        """Call a function that uses the model. `is_last`: no backward pass follows this one's."""
        return function(*arguments)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that no rank used keeps no gradient, as it would in one process."""
        if self.ranks.world_size == 1:
            return
        is_used = [p.grad is not None for p in parameters]
        is_sparse = [p.grad is not None and p.grad.is_sparse for p in parameters]
        counts = self.ranks.total(is_used + is_sparse)
        gradients, to_sparse = [], []
        for parameter, users, sparse in zip(
            parameters, counts, counts[len(is_used) :], strict=False
        ):
            if users:
                own = parameter.grad
                parameter.grad = torch.zeros_like(parameter) if own is None else own.to_dense()
                gradients.append(parameter.grad)
                to_sparse += [parameter] if sparse == users else []
        _in_buckets(gradients, dist.all_reduce)
        for parameter in to_sparse:
            assert parameter.grad is not None
            parameter.grad = parameter.grad.to_sparse(1)

    def share_buffers(self) -> None:
        """Give every rank the buffers of rank 0, which are the ones evaluated and saved."""
        if self.ranks.world_size > 1:
            _copy_from_first(_saved_buffers(self.model))


def _refuse_lazy(model: nn.Module) -> None:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise TrainingError(
                f"{name} has no shape yet, and each rank would start it differently. "
                "In init_model, call a model with lazy layers once on an example."
            )


def _saved_buffers(model: nn.Module) -> list[Tensor]:
    """Sparse ones are left out: they are constants, such as a graph's edges, and can't be sent."""
    return [
        buffer
        for module in model.modules()
        for name, buffer in module._buffers.items()
        if buffer is not None
        and buffer.layout == torch.strided
        and name not in module._non_persistent_buffers_set
    ]


def _copy_from_first(tensors: Sequence[Tensor]) -> None:
    def send(flat: Tensor, async_op: bool) -> Any:
        # As bytes: gloo and NCCL each lack some dtypes, such as int16.
        return dist.broadcast(flat.view(torch.uint8), src=0, async_op=async_op)

    _in_buckets(tensors, send)


@torch.no_grad()
def _in_buckets(tensors: Sequence[Tensor], collective: Callable[..., Any]) -> None:
    """Apply an in-place collective to many tensors, packing one bucket while another travels."""

    def unpack(work: Any, flat: Tensor, bucket: list[Tensor]) -> None:
        work.wait()
        pieces = flat.split([tensor.numel() for tensor in bucket])
        shaped = [piece.view(tensor.shape) for piece, tensor in zip(pieces, bucket, strict=True)]
        torch._foreach_copy_(bucket, shaped)

    travelling = None
    for bucket in _buckets(tensors):
        flat = torch.cat([tensor.reshape(-1) for tensor in bucket])
        sent = collective(flat, async_op=True), flat, bucket
        if travelling is not None:
            unpack(*travelling)
        travelling = sent
    if travelling is not None:
        unpack(*travelling)


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    filling: dict[torch.dtype, list[Tensor]] = {}
    sizes: dict[torch.dtype, int] = {}
    for tensor in tensors:
        filling.setdefault(tensor.dtype, []).append(tensor)
        sizes[tensor.dtype] = sizes.get(tensor.dtype, 0) + tensor.nbytes
        if sizes[tensor.dtype] >= _BUCKET_BYTES:
            del sizes[tensor.dtype]
            yield filling.pop(tensor.dtype)
    yield from filling.values()
