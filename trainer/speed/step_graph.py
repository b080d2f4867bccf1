"""One CUDA graph for a whole step: every micro-batch, the clipping and the optimizer.

A replay runs no Python, so each step first asks the trace's guards whether the forward pass would
still do the same. The update stage does run, but only to give its orders: the graph holds the
kernels, and reads the rates from tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from trainer.engine.dealing import Share
from trainer.engine.gradients import Gradients
from trainer.engine.norms import clip
from trainer.engine.seeding import random_state_kept
from trainer.engine.tally import Tally
from trainer.speed import fused
from trainer.speed.comparing import check_same
from trainer.speed.notes import Notes
from trainer.speed.tracing import LeftOutError, Trace, left_out_on_failure

#: A norm to clip to, or an optimizer to step.
Order = float | Optimizer

_MOST_CAPTURES = 3
#: A graph keeps a step's memory to itself, and evaluation needs as much again.
_LARGEST_MEMORY_SHARE = 0.45


def capture(step: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """A function that does the step's work again, and the tensors that it then fills."""
    size = torch.cuda.get_device_properties(device).total_memory
    if torch.cuda.max_memory_allocated(device) > _LARGEST_MEMORY_SHARE * size:
        raise LeftOutError("a step takes too much of the GPU's memory to keep it apart")
    graph = torch.cuda.CUDAGraph()
    # Loader and checkpoint threads may call CUDA meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outcome = step()
    return graph.replay, outcome


@dataclass
class _Captured:
    facts: Any
    replay: Callable[[], None]
    #: What it reads and writes.
    batches: list[Tensor]
    rates: list[Tensor]
    outcome: Any
    gradients: list[Tensor | None]


class StepGraph:
    def __init__(
        self, gradients: Gradients, device: torch.device, precision: str, notes: Notes
    ) -> None:
        self._gradients, self._device, self._precision = gradients, device, precision
        self._notes, self._captures = notes, 0
        self._captured: _Captured | None = None
        self._addresses: list[int] = []

    @staticmethod
    def runs_on(device: torch.device) -> bool:
        return device.type == "cuda"

    def admits(self, trace: Trace | None, share: Share) -> bool:
        if trace is None or self._captures > _MOST_CAPTURES:
            self._captured = None
            return False
        if not all(self._gradients.call(trace.admits, batch) for batch in share.batches):
            return False
        own = {id(each) for each in tree_leaves(share.batches[-1])}
        self._addresses = [each.data_ptr() for each in trace.inputs if id(each) not in own]
        return True

    def run(self, trace: Trace, share: Share, orders: Sequence[Order], step: int) -> Tally:
        """Take the step that `admits` has just admitted."""
        optimizers = [each for each in orders if isinstance(each, Optimizer)]
        rates = [group["lr"] for each in optimizers for group in each.param_groups]
        state = [t for o in optimizers for each in o.state.values() for t in each.values()]
        facts = (
            [(id(o), fused.options_of(o)) if isinstance(o, Optimizer) else o for o in orders],
            [*share.sizes, *self._addresses, *(each.data_ptr() for each in state)],
        )
        if self._captured is None or self._captured.facts != facts:
            self._capture(facts, trace, share, orders, rates, state)
        if (captured := self._captured) is None:
            return self._gradients.conclude(step, *self._step(trace, share, orders, rates))[0]
        torch._foreach_copy_(captured.batches, _tensors(share.batches))
        for tensor, rate in zip(captured.rates, rates, strict=True):
            tensor.fill_(rate)
        captured.replay()
        for parameter, gradient in zip(self._gradients.parameters, captured.gradients, strict=True):
            parameter.grad = gradient
        # They are judged some steps later, when a replay has overwritten them.
        tally, *numbers = captured.outcome
        return self._gradients.conclude(step, tally, *tree_map_only(Tensor, _copy, numbers))[0]

    def _step(self, trace: Trace, share: Share, orders: Sequence[Order], rates: Any) -> Any:
        outcome, rates = self._gradients.attempt(trace, share, None, 1.0), iter(rates)
        for order in orders:
            if isinstance(order, Optimizer):
                fused.launch(order, [next(rates) for _ in order.param_groups])
            else:
                clip(self._gradients.parameters, outcome[-1], order)
        return outcome

    def _capture(
        self,
        facts: Any,
        trace: Trace,
        share: Share,
        orders: Sequence[Order],
        rates: list[float],
        state: list[Tensor],
    ) -> None:
        """It is kept only if a replay changes the weights as the same step does without it."""
        self._captured, self._captures = None, self._captures + 1
        parameters = self._gradients.parameters
        changing = list(dict.fromkeys([*parameters, *trace.inputs, *state]))
        before = [_copy(each) for each in changing]
        own = replace(share, batches=tree_map_only(Tensor, _copy, share.batches))
        tensors = [torch.tensor(r, dtype=torch.float32, device=self._device) for r in rates]

        @torch.no_grad()
        def undone() -> list[Any]:
            """The gradients and the change in the weights, once all is as it was before."""
            moved = torch.cat([(p - b).flatten() for p, b in zip(parameters, before, strict=False)])
            torch._foreach_copy_([each.detach() for each in changing], before)
            torch._foreach_copy_(_tensors(own.batches), _tensors(share.batches))
            return [[None if p.grad is None else _copy(p.grad) for p in parameters], [moved]]

        try:
            if self._captures > _MOST_CAPTURES:
                raise LeftOutError("the step's tensors or the optimizer's options keep changing")
            with left_out_on_failure("it failed"):
                with random_state_kept(self._device):
                    self._step(trace, own, orders, rates)
                expected = undone()
                with random_state_kept(self._device):
                    replay, outcome = capture(
                        lambda: self._step(trace, own, orders, tensors), self._device
                    )
                undone()
                with random_state_kept(self._device):
                    replay()
                gradients, moved = undone()
            check_same("gradient", gradients, expected[0], self._precision, are_one_vector=True)
            # Adam turns the rounding of a gradient that should be 0 into a whole step.
            check_same("step", moved, expected[1], "bf16")
        except LeftOutError as reason:
            undone()
            self._captures = _MOST_CAPTURES + 1
            self._notes.note("cuda_graph", False, str(reason))
            return
        held = [each.grad for each in parameters]
        self._captured = _Captured(facts, replay, _tensors(own.batches), tensors, outcome, held)
        what = "whole step" if orders else "gradients; the update is run as it was written"
        self._notes.note("cuda_graph", True, f"it holds the {what}")


def _tensors(batches: Any) -> list[Tensor]:
    return [each for each in tree_leaves(batches) if isinstance(each, Tensor)]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()
