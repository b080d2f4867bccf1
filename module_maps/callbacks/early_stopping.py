"""Finishes the run once `metric` has gone `patience` evaluations without improving.

The final weights are the last ones; set `output.best` to get the best.
"""

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from module_maps._watching import Mode, Patience
from trainer import BaseTrainer


class EarlyStopping(Patience):
    def __init__(
        self,
        metric: str = "val_loss",
        mode: Mode = "min",
        patience: PositiveInt = 3,
        min_delta: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(metric, mode, min_delta)
        self.patience = patience

    def on_evaluation(self, trainer: BaseTrainer, metrics: dict[str, Any]) -> None:
        self.observe(trainer, trainer.step)
        if self.evaluations_waited >= self.patience:
            trainer.request_stop()
