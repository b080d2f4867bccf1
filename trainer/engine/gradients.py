"""The gradient of a step: that of sum(loss * weight) / sum(weight) over the global batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from trainer.distributed.blocks import save_buffers
from trainer.distributed.replicas import Replicas
from trainer.engine.dealing import Share
from trainer.engine.health import Health
from trainer.engine.norms import gradient_norm, scale_gradients
from trainer.engine.precision import LossScale, in_precision
from trainer.engine.seeding import save_random_state
from trainer.engine.tally import Number, Tally, as_number, read_outputs, weight_of
from trainer.errors import TrainingError


class Gradients:
    def __init__(
        self, strategy: Replicas, precision: str, device: torch.device, in_lockstep: bool
    ) -> None:
        self._in_lockstep = in_lockstep
        self._strategy, self._ranks, self._device = strategy, strategy.ranks, device
        self.call = in_precision(strategy.call, precision, device)
        self.loss_scale = LossScale() if precision == "fp16" else None
        self.health = Health(is_eager=device.type == "cpu")
        self.parameters: list[Tensor] = list(strategy.model.parameters())
        #: Whether the batch in hand only keeps this rank in step with the others.
        self.is_filler = False
        #: Whether a forward pass is running, in training or in an evaluation.
        self.is_in_forward = False
        #: How many of this rank's samples of the step come before the batch in hand.
        self.offset = 0
        #: Whether a pass may be repeated, so that `forward` mustn't change the step's own batches.
        self.may_repeat = self.loss_scale is not None
        #: The norm of the gradient that was computed last.
        self.norm: Number = 0.0

    def compute(
        self, forward: Callable[[Any], Any], share: Share, step: int, only: list[Tensor] | None
    ) -> tuple[Tally, Number]:
        """Replace the parameters' gradients. Gives the step's scalars, and its mean loss."""
        if self.loss_scale is None:
            return self.conclude(step, *self.attempt(forward, share, only, 1.0))
        return self.conclude(step, *self._attempt_until_finite(forward, share, only))

    def conclude(
        self, step: int, tally: Tally, loss: Number, weight: Number, norm: Number
    ) -> tuple[Tally, Number]:
        if step == 0 and all(parameter.grad is None for parameter in self.parameters):
            raise TrainingError("the loss depends on no trainable parameter of the model")
        self.health.note(step, loss, norm, weight)
        self.norm = norm
        return tally, loss

    def _attempt_until_finite(
        self, forward: Callable[[Any], Any], share: Share, only: list[Tensor] | None
    ) -> tuple[Tally, Number, Number, Number]:
        assert self.loss_scale is not None
        restore_random = save_random_state(self._device)
        restore_buffers = save_buffers(self._strategy.model)
        while True:
            attempt = _, loss, _, norm = self.attempt(forward, share, only, self.loss_scale.value)
            has_overflowed = math.isfinite(loss) and not math.isfinite(norm)
            if not (has_overflowed and self.loss_scale.lower()):
                self.loss_scale.note_success()
                return attempt
            restore_random()
            restore_buffers()

    def attempt(
        self, forward: Callable[[Any], Any], share: Share, only: list[Tensor] | None, scale: float
    ) -> tuple[Tally, Number, Number, Number]:
        """The scalars, mean loss, weight and gradient's norm. On a GPU, it waits for nothing."""
        for parameter in self.parameters:
            parameter.grad = None
        tally, count, self.offset = Tally(), len(share.batches), 0
        is_in_one_piece = count == 1 and self._ranks.world_size == 1
        # FSDP's hooks hang on its own copies of the parameters, so its backward pass takes all.
        inputs = None if self._strategy.needs_lockstep else only
        for position, (batch, size) in enumerate(zip(share.batches, share.sizes, strict=True), 1):
            self.is_filler = size == 0
            if self.may_repeat:
                batch = tree_map_only(Tensor, Tensor.clone, batch)
            outputs = self.outputs(forward, batch, is_last=position == count)
            weight = weight_of(outputs, size)
            tally.add(outputs, weight)
            # By the samples for now, which keeps it near 1: the weights' sum isn't known yet.
            factor = scale if is_in_one_piece else weight * (scale / share.total)
            self._backward(outputs["loss"], weight, factor, inputs)
            self.offset += size
        self.is_filler = False
        parameters = self.parameters if only is None else only
        self._strategy.sum_gradients(parameters)
        loss_sum, weight = self._summed(*tally.sums.get("loss", (0.0, 0)))
        divisor = (
            torch.where(weight == 0, 1.0, weight) if isinstance(weight, Tensor) else weight or 1
        )
        correction = 1 / scale if is_in_one_piece else share.total / (divisor * scale)
        if isinstance(correction, Tensor) or correction != 1:
            scale_gradients(parameters, correction)
        if not isinstance(weight, Tensor) and weight == 0:
            _fill_with_zeros(parameters)
        return tally, loss_sum / divisor, weight, as_number(gradient_norm(parameters))

    def outputs(self, forward: Callable[[Any], Any], batch: Any, **place: bool) -> dict[str, Any]:
        self.is_in_forward = True
        try:
            return read_outputs(self.call(forward, batch, **place))
        finally:
            self.is_in_forward = False

    def _backward(
        self, loss: Tensor, weight: Number, factor: Number, inputs: list[Tensor] | None
    ) -> None:
        if not loss.requires_grad or inputs == []:
            return
        if isinstance(weight, Tensor):
            _mute_where(loss, weight == 0)
        elif weight == 0:
            if not self._in_lockstep:
                return
            _mute_where(loss, torch.ones((), dtype=torch.bool, device=loss.device))
        if isinstance(factor, Tensor) or factor != 1:
            loss = loss.to(torch.promote_types(loss.dtype, torch.float32)) * factor
        loss.backward(inputs=inputs)

    def _summed(self, *numbers: Number) -> Sequence[Number]:
        if self._ranks.world_size == 1:
            return numbers
        zero = torch.zeros((), dtype=torch.float64, device=self._device)
        sums = torch.stack([zero + number for number in numbers])
        dist.all_reduce(sums)
        return sums.tolist() if sums.is_cpu else sums.unbind()


def _mute_where(loss: Tensor, is_empty: Tensor) -> None:
    """Zero the gradient at each scalar of the loss: a mean over nothing sends NaN, not 0, back."""
    pending, seen = [loss.grad_fn], set()
    while pending:
        node: Any = pending.pop()
        if node is None or node in seen:
            continue
        if any(math.prod(each.shape) != 1 for each in node._input_metadata):
            continue
        seen.add(node)
        if not hasattr(node, "variable"):  # A scalar parameter's own node outlives the step.
            node.register_prehook(
                lambda gradients: tuple(
                    g if g is None else g.masked_fill(is_empty, 0) for g in gradients
                )
            )
        pending += [following for following, _ in node.next_functions]


def _fill_with_zeros(parameters: list[Tensor]) -> None:
    for parameter in parameters:
        if parameter.requires_grad:
            parameter.grad = torch.zeros_like(parameter)
