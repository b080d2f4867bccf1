"""Finishes the run once `metric` has gone `patience` evaluations without improving.

`mode` says whether the min or the max is best; only a loss needs none.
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
        mode: Mode | None = None,
        patience: PositiveInt = 3,
        min_delta: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(metric, mode, min_delta)
        self.patience = patience

    def on_evaluation(self, trainer: BaseTrainer, metrics: dict[str, Any]) -> None:
        self._judge(trainer, trainer.step)

    def on_step(self, trainer: BaseTrainer) -> None:
        """With no split to score, an evaluation falls due but sends no event."""
        self._judge(trainer, trainer.evaluated_step)

    def _judge(self, trainer: BaseTrainer, step: int | None) -> None:
        self.observe(trainer, step)
        if self.evaluations_waited >= self.patience:
            trainer.request_stop()
