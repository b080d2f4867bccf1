"""What the callbacks that copy the log elsewhere have in common."""

from typing import Any

from trainer import BaseTrainer


class Mirror:
    """Sends each number of the log once, from rank 0."""

    only_watches = True
    #: What `open` gave, on rank 0.
    target: Any = None

    def open(self, trainer: BaseTrainer) -> Any:
        raise NotImplementedError

    def send(self, step: int, numbers: dict[str, float]) -> None:
        raise NotImplementedError

    def on_start(self, trainer: BaseTrainer) -> None:
        if trainer.rank == 0:
            self.target = self.open(trainer)

    def on_log(self, trainer: BaseTrainer, row: dict[str, Any]) -> None:
        if self.target is not None:
            numbers = {k: v for k, v in row.items() if isinstance(v, int | float) and k != "step"}
            self.send(trainer.step, numbers)

    def on_evaluation(self, trainer: BaseTrainer, metrics: dict[str, Any]) -> None:
        self.on_log(trainer, metrics)
