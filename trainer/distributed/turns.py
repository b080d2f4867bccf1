"""Checks that under fsdp all the ranks use the same blocks in the same order.

FSDP pairs the ranks' collectives by their order alone. If one rank skipped a block, the others
would wait for ever or, worse, join its shards of another block with theirs of this one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.autograd.graph import register_multi_grad_hook
from torch.utils._pytree import tree_leaves

from trainer.distributed.ranks import Ranks
from trainer.errors import TrainingError


class Turns:
    """Its checks are hooks, each of which must run before FSDP's own for the same moment."""

    def __init__(self, ranks: Ranks, is_in_forward: Callable[[], bool]) -> None:
        self._is_in_forward = is_in_forward
        self._ranks = ranks.with_own_group()  # A GPU's backward pass runs in one.
        self._places: list[str] = []
        self._end_backward = self.check("the end of the backward pass")

    def check(self, place: str) -> Callable[..., None]:
        """A hook that raises on every rank unless all of them have come to `place`."""
        number = len(self._places)
        self._places.append(place)
        return torch.compiler.disable(lambda *_: self._agree(number))

    def backward_check(
        self, name: str, is_outermost: bool, then: Callable[[], None]
    ) -> Callable[..., None]:
        """A forward hook that checks when the backward pass reaches the module's output."""
        check = self.check(f"the backward pass of {name}")

        def on_gradient(_: Any) -> None:
            check()
            if self._is_in_forward():  # FSDP would free weights that the real one needs.
                raise TrainingError(
                    f"the forward pass took a gradient through {name}, which fsdp can't "
                    "differentiate again. Use distributed.strategy=ddp."
                )
            if is_outermost:
                Variable._execution_engine.queue_callback(self._end_backward)
            then()

        def on_output(_: Any, __: Any, output: Any) -> None:
            if tensors := [t for t in tree_leaves(output) if isinstance(t, Tensor) and t.grad_fn]:
                register_multi_grad_hook(tensors, on_gradient, mode="any")

        return torch.compiler.disable(on_output)

    def _agree(self, number: int) -> None:
        highest, negated_lowest = self._ranks.largest([number, -number])
        if highest != -negated_lowest:
            raise TrainingError(
                f"one rank came to {self._places[highest]}, and another to "
                f"{self._places[-negated_lowest]}. Under fsdp all the ranks must run the same "
                "blocks, and their losses must depend on the same ones. Keep a part that only "
                "some samples use in an attribute or an nn.ModuleDict, rather than in a list."
            )
