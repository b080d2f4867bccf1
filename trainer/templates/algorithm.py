"""Adds noise to the inputs of each training batch."""

from typing import Any

from trainer import Algorithm, BaseTrainer


class Noise(Algorithm):
    def __init__(self, size: float = 0.1) -> None:
        self.size = size

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        inputs, target = batch
        # Each sample gets the same numbers, whatever rank and micro-batch it is in.
        noise = trainer.sample_random(len(inputs), self.name).uniform(*inputs.shape[1:])
        return inputs + self.size * (2 * noise - 1), target
