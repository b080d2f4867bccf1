"""Blends pairs of inputs and labels, by a share from Beta(alpha, alpha) (Zhang et al. 2018)."""

from dataclasses import dataclass

from pydantic import PositiveFloat
from torch import Tensor

from module_maps.algorithms._mixing import Mixing
from trainer import Algorithm, AlgorithmHparams


@dataclass
class MixupHparams(AlgorithmHparams):
    alpha: PositiveFloat = 0.2

    def initialize_object(self) -> Algorithm:
        return Mixup(self)


class Mixup(Mixing):
    conflicts = (("cutmix", "each blends a sample with one other; name one of them"),)

    def blend(self, inputs: Tensor, partners: Tensor, share: float) -> tuple[Tensor, float]:
        return partners.lerp_(inputs, share), share
