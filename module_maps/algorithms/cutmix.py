"""Pastes a box from another image, and mixes the labels by its area (Yun et al. 2019).

It acts on a micro-batch with the given `probability`.
"""

import math
import random
from dataclasses import dataclass

from pydantic import PositiveFloat
from torch import Tensor

from module_maps.algorithms._mixing import Mixing
from module_maps.algorithms._options import ShareOrAll
from trainer import Algorithm, AlgorithmHparams


@dataclass
class CutMixHparams(AlgorithmHparams):
    alpha: PositiveFloat = 1.0
    probability: ShareOrAll = 1.0

    def initialize_object(self) -> Algorithm:
        return CutMix(self)


class CutMix(Mixing):
    needs_images = True

    def blend(self, inputs: Tensor, partners: Tensor, share: float) -> tuple[Tensor, float]:
        if random.random() >= self.options.probability:
            return inputs, 1.0
        height, width = inputs.shape[2:]
        rows, columns = (_span(side, math.sqrt(1 - share)) for side in (height, width))
        blended = inputs.clone()
        blended[:, :, rows, columns] = partners[:, :, rows, columns]
        area = (rows.stop - rows.start) * (columns.stop - columns.start)
        return blended, 1 - area / (height * width)


def _span(side: int, share: float) -> slice:
    """Around a random centre, and cut off at the edges."""
    length = round(side * share)
    start = random.randrange(side) - length // 2
    return slice(max(0, start), min(side, start + length))
