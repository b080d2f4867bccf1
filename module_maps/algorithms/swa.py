"""Evaluates and saves the mean of the weights after `start`, taken `every` so often.

After Izmailov et al. 2018, who keep the rate high meanwhile: give the schedule a `final`. Both
options are numbers of steps, or shares of the run.
"""

import logging
from dataclasses import dataclass
from typing import Any

from module_maps.algorithms._averaging import Averaging
from trainer import Algorithm, AlgorithmHparams, BaseTrainer, Length, Progress

_log = logging.getLogger("modmap")


@dataclass
class SWAHparams(AlgorithmHparams):
    start: Length = 0.75
    every: Length = 1

    def initialize_object(self) -> Algorithm:
        return SWA(self)


class SWA(Averaging):
    def on_start(self, trainer: BaseTrainer) -> None:
        progress = Progress(trainer.step, trainer)
        self._start = progress.in_steps(self.options.start)
        self._every = max(1, progress.in_steps(self.options.every))
        second, last = self._start + 2 * self._every, trainer.planned_steps
        if last is not None and second > last:
            raise self.refusal(
                f"it would have two weights to average at step {second}, and the run has {last}"
            )

    def on_step(self, trainer: BaseTrainer) -> None:
        if trainer.step > self._start and (trainer.step - self._start) % self._every == 0:
            self.add(1 / (self.count + 1))

    def on_end(self, trainer: BaseTrainer, result: dict[str, Any]) -> None:
        if self.count < 2:  # The run stopped early, or its best step came early.
            _log.warning("swa: the final weights are from before it began, and are no average.")
