"""Zeroes a random square of each image, `length` of its side long (DeVries and Taylor 2017)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from module_maps.algorithms._batches import inputs_and_rest, like
from module_maps.algorithms._options import ShareOrAll
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class CutoutHparams(AlgorithmHparams):
    length: ShareOrAll = 0.5

    def initialize_object(self) -> Algorithm:
        return Cutout(self)


class Cutout(Algorithm):
    order = 20

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        images, rest = inputs_and_rest(self, batch, images=True)
        random = trainer.sample_random(len(images), "cutout")

        def covered(side: int) -> Tensor:
            length = max(1, round(side * self.options.length))
            starts = random.integers(0, side, 1) - length // 2
            offsets = torch.arange(side, device=images.device) - starts
            return (offsets >= 0) & (offsets < length)

        rows, columns = map(covered, images.shape[2:])
        return like(
            batch, images.masked_fill(rows[:, None, :, None] & columns[:, None, None], 0), *rest
        )
