"""Runs a traced forward and backward pass aside from training, to check it and to time it."""

import operator
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trainer.engine.seeding import seed_generators
from trainer.engine.tally import read_outputs
from trainer.speed.tracing import MISS, LeftOutError, Program, Trace, left_out_on_failure

#: How far a tensor may differ, as a share of its norm. Rounding can also flip a ReLU or a maximum.
_TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 1e-1}
#: A gradient that should be 0, as of a bias before BatchNorm, is judged against this much of all.
_FLOOR = 1e-2
_SECONDS_EACH, _LEAST_ROUNDS = 0.3, 7

Outcome = tuple[dict[str, Any], Sequence[Tensor | None], list[Tensor]]


class Comparison:
    """Leaves no trace: no `.grad` is set, and what the pass changes in place is put back."""

    def __init__(
        self,
        forward: Callable[[Any], Any],
        call: Callable[..., Any],
        trace: Trace,
        batch: Any,
        precision: str,
    ) -> None:
        self._forward, self._call, self._trace, self._batch = forward, call, trace, batch
        self._precision, inputs = precision, list(dict.fromkeys(trace.inputs))
        self._trained = [each for each in inputs if each.requires_grad]
        self._is_on_gpu = any(each.is_cuda for each in inputs)
        if any(each._backward_hooks or each.grad_fn for each in self._trained):
            raise LeftOutError("a weight has a gradient hook, or is computed outside the pass")
        self._saved = [(each, each.detach().clone()) for each in inputs]
        changed = self.outcome(None)[2]
        self._saved = [
            (tensor, before)
            for (tensor, before), after in zip(self._saved, changed, strict=True)
            if not torch.equal(before, after) or not isinstance(tensor, torch.nn.Parameter)
        ]

    def outcome(self, program: Program | None) -> Outcome:
        """The outputs, gradients and changed tensors. None stands for the eager pass."""
        seed_generators(0, torch.device("cuda") if self._is_on_gpu else None)
        try:
            with left_out_on_failure("it failed"):
                outputs, gradients = self._pass(program)
            return outputs, gradients, [tensor.detach().clone() for tensor, _ in self._saved]
        finally:
            self._restore()

    def check(self, own: Outcome, expected: Outcome) -> None:
        check_same("output", [*own[0].values()], [*expected[0].values()], self._precision)
        check_same("gradient", own[1], expected[1], self._precision, are_one_vector=True)
        check_same("buffer", own[2], expected[2], self._precision)

    def seconds(self, programs: Mapping[str, Program | None]) -> dict[str, float]:
        """Passes are taken in turn, and compared round by round: a busy moment hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in programs}
        end, rounds = time.perf_counter() + _SECONDS_EACH * len(programs), 0
        while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
            rounds += 1
            for name, program in programs.items():
                began = self._now()
                self._pass(program)
                times[name].append(self._now() - began)
                self._restore()
        totals = [sum(each) for each in zip(*times.values(), strict=True)]
        shares = {name: map(operator.truediv, each, totals) for name, each in times.items()}
        return {name: statistics.median(totals) * statistics.median(shares[name]) for name in times}

    def _pass(self, program: Program | None) -> tuple[dict[str, Any], Sequence[Tensor | None]]:
        self._trace.program = program
        returned = self._call(self._forward if program is None else self._trace, self._batch)
        if returned is MISS:
            raise LeftOutError("the forward pass reads a value that changes at each call")
        outputs = read_outputs(returned)
        return outputs, torch.autograd.grad(outputs["loss"], self._trained, allow_unused=True)

    def _restore(self) -> None:
        for tensor, before in self._saved:
            if not torch.equal(tensor, before):  # One that wasn't written to may be read-only.
                tensor.data.copy_(before)

    def _now(self) -> float:
        if self._is_on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()


@torch.no_grad()
def check_same(
    what: str,
    own: Sequence[Any],
    expected: Sequence[Any],
    precision: str,
    are_one_vector: bool = False,
) -> None:
    pairs = list(zip(own, expected, strict=True))
    if any((a is None) != (b is None) for a, b in pairs):
        raise LeftOutError(f"it gives a {what} where the eager step gives none, or the reverse")
    pairs = [(_dense(a), _dense(b)) for a, b in pairs if isinstance(b, Tensor)]
    sizes = [float(b.norm()) for _, b in pairs]
    floor = _FLOOR * sum(size**2 for size in sizes) ** 0.5 if are_one_vector else 1e-6
    for (a, b), size in zip(pairs, sizes, strict=True):
        error = float((a - b).norm()) / (size + floor + 1e-30) if a.shape == b.shape else 1.0
        if not error <= _TOLERANCES[precision]:
            raise LeftOutError(f"a {what} differs from the eager step's by {error:.2g} of its size")


def _dense(tensor: Tensor) -> Tensor:
    """Masked scores are -inf on both sides, and would make every difference NaN."""
    dense = tensor.to_dense()
    return dense.to(torch.promote_types(dense.dtype, torch.float32)).nan_to_num(None, 0, 0)
