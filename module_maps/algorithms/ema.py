"""Evaluates and saves an exponential moving average of the weights, updated at every step.

It starts from the first weights, so the run should be many times 1 / (1 - `decay`) steps long.
"""

import logging
from dataclasses import dataclass

from module_maps.algorithms._averaging import Averaging
from module_maps.algorithms._options import Share
from trainer import Algorithm, AlgorithmHparams, BaseTrainer

_log = logging.getLogger("modmap")


@dataclass
class EMAHparams(AlgorithmHparams):
    decay: Share = 0.99

    def initialize_object(self) -> Algorithm:
        return EMA(self)


class EMA(Averaging):
    conflicts = (("swa", "each wants its own average to be the final weights"),)

    def on_start(self, trainer: BaseTrainer) -> None:
        steps = trainer.planned_steps
        if steps is not None and (left := self.options.decay**steps) > 0.1:
            _log.warning(
                "ema: after this run's %d steps, the first weights are still %.0f%% of the "
                "average. Lower its decay, or train longer.",
                steps,
                100 * left,
            )

    def on_step(self, trainer: BaseTrainer) -> None:
        self.add(1 - self.options.decay)
