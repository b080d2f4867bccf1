"""Runs a traced forward and backward pass aside from training, to check it and to time it."""

import operator
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from trainer.engine.seeding import seed_generators
from trainer.engine.tally import read_outputs
from trainer.speed.copying import restore, snapshot
from trainer.speed.tracing import MISS, LeftOutError, Program, Trace, left_out_on_failure

#: How far a tensor may differ, as a share of its norm.
_ROUNDING = {"fp32": 1e-4, "fp16": 4e-3, "bf16": 3e-2}
#: Rounding can also flip a ReLU or a maximum, which hardly moves a value but reroutes a gradient.
_WITH_FLIPS = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 1e-1}
#: Adam turns the rounding of a gradient that should be 0 into a whole step.
_TOLERANCES = {"gradient": _WITH_FLIPS, "step": dict.fromkeys(_ROUNDING, 1e-1)}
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
        self._saved = snapshot(inputs)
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
            restore(self._saved)

    def check(self, own: Outcome, expected: Outcome) -> None:
        check_same("output", tree_leaves(own[0]), tree_leaves(expected[0]), self._precision)
        check_same("gradient", own[1], expected[1], self._precision)
        check_same("buffer", own[2], expected[2], self._precision)

    def seconds(self, programs: Mapping[str, Program | None]) -> dict[str, float]:
        """Passes are taken in turn, and compared round by round: a busy moment hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in programs}
        end, rounds = time.perf_counter() + _SECONDS_EACH * len(programs), 0
        while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
            rounds += 1
            for name, program in programs.items():
                began = self._now()
                try:
                    self._pass(program)
                    times[name].append(self._now() - began)
                finally:
                    restore(self._saved)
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

    def _now(self) -> float:
        if self._is_on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()


@torch.no_grad()
def check_same(what: str, own: Sequence[Any], expected: Sequence[Any], precision: str) -> None:
    if list(map(_outline, own)) != list(map(_outline, expected)):
        raise LeftOutError(f"its {what}s aren't of the eager step's number, shapes or kinds")
    pairs = [
        (_dense(a), _dense(b)) for a, b in zip(own, expected, strict=True) if torch.is_tensor(b)
    ]
    # Masked scores are -inf on both sides, and would make every difference NaN.
    if not all(torch.equal(a.isfinite(), b.isfinite()) for a, b in pairs):
        raise LeftOutError(f"its {what}s aren't finite where the eager step's are, or the reverse")
    norms = [[float(t.nan_to_num(0, 0, 0).norm()) for t in (a - b, b)] for a, b in pairs]
    floor = _FLOOR * sum(size**2 for _, size in norms) ** 0.5 if what == "gradient" else 1e-6
    error = max((difference / (size + floor + 1e-30) for difference, size in norms), default=0)
    if not error <= _TOLERANCES.get(what, _ROUNDING)[precision]:
        raise LeftOutError(f"one of its {what}s differs from the eager step's by {error:.2g}")


def _outline(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.layout
    return value if isinstance(value, int | str) else type(value)


def _dense(tensor: Tensor) -> Tensor:
    dense = tensor.to_dense()
    return dense.to(torch.promote_types(dense.dtype, torch.float32))
