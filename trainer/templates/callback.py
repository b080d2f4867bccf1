"""Finishes the run once the training loss is low enough."""

from typing import Any

from trainer import BaseTrainer


class StopBelow:
    """Give it `state_dict` and `load_state_dict` if it must remember anything."""

    def __init__(self, loss: float = 0.01) -> None:
        self.loss = loss

    def on_log(self, trainer: BaseTrainer, row: dict[str, Any]) -> None:
        if row.get("train_loss", self.loss) < self.loss:
            trainer.request_stop()
