"""Evaluates and saves an exponential moving average of the weights, updated at every step.

It starts from the first weights, so the run should be many times 1 / (1 - `decay`) steps long.
"""

from dataclasses import dataclass

from module_maps.algorithms._averaging import Averaging
from module_maps.algorithms._options import Share
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class EMAHparams(AlgorithmHparams):
    decay: Share = 0.99

    def initialize_object(self) -> Algorithm:
        return EMA(self)


class EMA(Averaging):
    conflicts = (("swa", "each wants its own average to be the final weights"),)

    def on_step(self, trainer: BaseTrainer) -> None:
        self.add(trainer, 1 - self.options.decay)
