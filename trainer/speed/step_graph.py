"""One CUDA graph for a whole step: every micro-batch, the clipping and the optimizer.

A replay runs no Python, so each step first asks the trace's guards whether the forward pass would
still do the same. The update stage does run, but only to give its orders: the graph holds the
kernels, and reads the rates from tensors. A step has the same bits with the graph as without it.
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
from trainer.engine.optimizers import Updater
from trainer.engine.seeding import random_state_kept
from trainer.engine.tally import Number, Tally
from trainer.speed import fused
from trainer.speed.capturing import capture
from trainer.speed.comparing import check_same
from trainer.speed.copying import copy_of, restore, snapshot, tensors_in
from trainer.speed.notes import Notes
from trainer.speed.tracing import LeftOutError, Trace, left_out_on_failure

#: A norm to clip to, or an optimizer to step with the rate of each of its groups.
Order = float | tuple[Optimizer, list[float]]

_MOST_CAPTURES = 3
_UNTRACED = "it needs a traced forward pass"


class OrderTaker(Updater):
    """Notes what an update wants done, for the graph to do."""

    def __init__(self) -> None:
        self.orders: list[Order] = []

    def clip(self, parameters: list[Tensor], norm: Tensor, max_norm: float) -> None:
        self.orders.append(max_norm)

    def step(self, optimizer: Optimizer) -> None:
        fused.announce(optimizer)
        self.orders.append((optimizer, [group["lr"] for group in optimizer.param_groups]))


@dataclass
class _Captured:
    facts: Any
    replay: Callable[[], None]
    #: What it reads and writes. `held` is only kept, so that nothing else gets those addresses.
    batches: list[Tensor]
    rates: list[Tensor]
    outcome: Any
    gradients: list[Tensor | None]
    held: Any


class StepGraph:
    def __init__(
        self, gradients: Gradients, device: torch.device, precision: str, notes: Notes
    ) -> None:
        self._gradients, self._device, self._precision = gradients, device, precision
        self._notes, self._captures, self._largest_total = notes, 0, 0
        self._is_warm = self._is_left_out = False
        self._captured: _Captured | None = None
        #: What the pass reads besides the batch.
        self._inputs: list[Tensor] = []
        notes.note("cuda_graph", False, _UNTRACED)

    @staticmethod
    def runs_on(device: torch.device) -> bool:
        return device.type == "cuda"

    def admits(self, trace: Trace | None, share: Share) -> bool:
        self._largest_total = max(self._largest_total, share.total)
        if trace is None and self._captured is not None:
            self._leave_out(_UNTRACED)
        # An epoch's short last step would need a graph of its own.
        if trace is None or self._is_left_out or share.total < self._largest_total:
            return False
        if not all(self._gradients.call(trace.admits, batch) for batch in share.batches):
            return False
        parameters = self._gradients.parameters
        if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in parameters):
            self._leave_out("a weight has a gradient hook")
            return False
        own = set(map(id, tree_leaves(share.batches[-1])))
        self._inputs = [each for each in trace.inputs if id(each) not in own]
        # One plain step with the trace makes all the optimizer's state that a graph will need.
        was_warm, self._is_warm = self._is_warm, True
        return was_warm

    def run(
        self, trace: Trace, share: Share, orders: Sequence[Order], step: int, is_watched: bool
    ) -> tuple[Tally, Number]:
        """Take the step that was just admitted. `is_watched`: other code may keep a gradient."""
        steps, parameters = [o for o in orders if isinstance(o, tuple)], self._gradients.parameters
        rates = [rate for _, own in steps for rate in own]
        state = (t for o, _ in steps for each in o.state.values() for t in each.values())
        held = [*parameters, *self._inputs, *(t for t in state if t is not None)]
        facts = (
            [(id(o[0]), fused.options_of(o[0])) if isinstance(o, tuple) else o for o in orders],
            [*share.sizes, *(each.data_ptr() for each in held)],
        )
        if self._captured is None or self._captured.facts != facts:
            self._captured, self._captures = None, self._captures + 1
            try:
                with left_out_on_failure("it failed"):
                    self._capture(facts, trace, share, orders, rates, held)
            except LeftOutError as reason:
                self._leave_out(str(reason))
        if (captured := self._captured) is None:
            return self._gradients.conclude(step, *self._step(trace, share, orders, rates))
        torch._foreach_copy_(captured.batches, tensors_in(share.batches))
        for tensor, rate in zip(captured.rates, rates, strict=True):
            tensor.fill_(rate)
        captured.replay()
        gradients = _copies(captured.gradients) if is_watched else captured.gradients
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        # They are judged some steps later, when a replay has overwritten them.
        tally, *numbers = captured.outcome
        return self._gradients.conclude(step, tally, *tree_map_only(Tensor, torch.clone, numbers))

    def _step(self, trace: Trace, share: Share, orders: Sequence[Order], rates: Any) -> Any:
        outcome, rates = self._gradients.attempt(trace, share, None, 1.0), iter(rates)
        for order in orders:
            if isinstance(order, tuple):
                fused.launch(order[0], [next(rates) for _ in order[1]])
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
        held: list[Tensor],
    ) -> None:
        """It is kept only if a replay changes the weights as the same step does without it."""
        self._check_capturable(trace, share)
        parameters = self._gradients.parameters
        own = replace(share, batches=[copy_of(batch) for batch in share.batches])
        saved, dtype = snapshot([*held, *tensors_in(own.batches)]), fused.rate_type(self._device)
        tensors = [torch.tensor(rate, dtype=dtype, device=self._device) for rate in rates]

        def undone(work: Callable[[], Any]) -> tuple[Any, list[Any], list[Tensor]]:
            """What it gave, the gradients and the change in the weights."""
            try:
                with random_state_kept(self._device):
                    given = work()
                moved = [(p.detach() - b).flatten() for p, b in saved[: len(parameters)]]
                return given, _copies([each.grad for each in parameters]), [torch.cat(moved)]
            finally:
                restore(saved)

        _, *expected = undone(lambda: self._step(trace, own, orders, rates))
        replay, outcome = undone(
            lambda: capture(lambda: self._step(trace, own, orders, tensors), self._device)
        )[0]
        _, gradients, moved = undone(replay)
        check_same("gradient", gradients, expected[0], self._precision)
        check_same("step", moved, expected[1], self._precision)
        filled, storages = [p.grad for p in parameters], [t.untyped_storage() for t in held]
        batches = tensors_in(own.batches)
        torch._foreach_copy_(batches, tensors_in(share.batches))  # It may refuse their layout.
        self._captured = _Captured(facts, replay, batches, tensors, outcome, filled, storages)
        what = "whole step" if orders else "gradients; the update is run as it was written"
        self._notes.note("cuda_graph", True, f"it holds the {what}")

    def _check_capturable(self, trace: Trace, share: Share) -> None:
        if self._captures > _MOST_CAPTURES:
            raise LeftOutError("the step's tensors or the optimizer's options keep changing")
        leaves = tree_leaves(share.batches)
        if not all(isinstance(each, Tensor | int | float | str | None) for each in leaves):
            raise LeftOutError("a batch holds an object, whose tensors can't be replaced")
        values = tensors_in([node.meta.get("example_value") for node in trace.nodes()])
        if not all(self.runs_on(each.device) for each in (*values, *trace.inputs)):
            raise LeftOutError("part of the forward pass is on the CPU, which a replay would skip")

    def _leave_out(self, reason: str) -> None:
        self._captured, self._is_left_out = None, True
        self._notes.note("cuda_graph", False, reason)


def _copies(gradients: list[Tensor | None]) -> list[Tensor | None]:
    copies = iter(torch._foreach_mul([each for each in gradients if each is not None], 1))
    return [each if each is None else next(copies) for each in gradients]
