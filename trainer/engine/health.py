"""Stops a run whose loss or gradient is no longer finite."""

import math

import torch
from torch import Tensor

from trainer.engine.tally import Number
from trainer.errors import TrainingError


class Health:
    """Judges each step at once on the CPU. A GPU is asked only when something is to be saved."""

    def __init__(self, is_eager: bool) -> None:
        self._is_eager = is_eager
        self._unjudged: list[tuple[int, tuple[Number, ...]]] = []
        #: The steps, counted from 0, whose weight was 0 and which have yet to be logged.
        self.empty_steps: list[int] = []

    def note(self, step: int, loss: Number, gradient_norm: Number, weight: Number) -> None:
        self._unjudged.append((step, (loss, gradient_norm, weight)))
        if self._is_eager:
            self.check()

    def check(self) -> None:
        """The values are sums over the ranks, so every rank comes to the same verdict."""
        unjudged, self._unjudged = self._unjudged, []
        waiting = [n for _, numbers in unjudged for n in numbers if isinstance(n, Tensor)]
        fetched = iter(torch.stack(waiting).tolist() if waiting else ())
        for step, numbers in unjudged:
            loss, norm, weight = (next(fetched) if isinstance(n, Tensor) else n for n in numbers)
            if not (math.isfinite(loss) and math.isfinite(norm)):
                what = f"gradient's norm is {norm}" if math.isfinite(loss) else f"loss is {loss}"
                raise TrainingError(
                    f"the {what} at step {step} (counted from 0). Nothing from this step on "
                    "was saved. Look for a bad sample, or lower the learning rate."
                )
            if weight == 0 and step not in self.empty_steps:
                self.empty_steps.append(step)
