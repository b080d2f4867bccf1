"""Sharpness-aware minimization: takes the gradient `rho` further uphill (Foret et al. 2021).

A step costs twice as much. The ascent follows the global batch's gradient, so ranks and
micro-batches don't change it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveFloat

from module_maps._sharding import alike
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class SAMHparams(AlgorithmHparams):
    rho: PositiveFloat = 0.05

    def initialize_object(self) -> Algorithm:
        return SAM(self)


class SAM(Algorithm):
    order = 80

    def on_gradients(self, trainer: BaseTrainer, batches: list[Any]) -> None:
        scale = self.options.rho / (trainer.gradient_norm + 1e-12)
        moved = [each for each in trainer.model.parameters() if each.grad is not None]
        groups: list[list[Any]] = [[moved[place] for place in places] for places in alike(moved)]
        with torch.no_grad():
            originals = [[parameter.clone() for parameter in group] for group in groups]
            for group in groups:
                gradients = [parameter.grad for parameter in group]
                torch._foreach_add_(group, torch._foreach_mul(gradients, scale))
        trainer.recompute_gradients()
        with torch.no_grad():  # Subtracting the ascent would leave its rounding.
            for group, values in zip(groups, originals, strict=True):
                for parameter, value in zip(group, values, strict=True):
                    parameter.copy_(value)
