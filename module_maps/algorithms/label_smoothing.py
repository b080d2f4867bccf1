"""Spreads `smoothing` of each label's probability over all the classes (Szegedy et al. 2016)."""

from dataclasses import dataclass

from module_maps.algorithms._options import Share
from module_maps.algorithms._targets import CrossEntropy, Retargeting
from trainer import Algorithm, AlgorithmHparams


@dataclass
class LabelSmoothingHparams(AlgorithmHparams):
    smoothing: Share = 0.1

    def initialize_object(self) -> Algorithm:
        return LabelSmoothing(self)


class LabelSmoothing(Retargeting):
    order = 40

    def retargeted(self, found: CrossEntropy) -> CrossEntropy:
        return found._replace(smoothing=self.options.smoothing)
