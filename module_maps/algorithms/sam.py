"""Sharpness-aware minimization: takes the gradient `rho` further uphill (Foret et al. 2021).

A step costs twice as much. The ascent follows the global batch's gradient, so ranks and
micro-batches don't change it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveFloat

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
        moved = []
        with torch.no_grad():
            for parameter in trainer.model.parameters():
                if parameter.grad is not None:
                    moved.append((parameter, parameter.clone()))
                    parameter.add_(parameter.grad * scale)
        trainer.recompute_gradients()
        with torch.no_grad():
            for parameter, original in moved:  # Subtracting the ascent would leave its rounding.
                parameter.copy_(original)
