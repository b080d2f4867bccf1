"""Spreads `smoothing` of each label's probability over all the classes (Szegedy et al. 2016)."""

from dataclasses import dataclass
from typing import Any

from module_maps.algorithms._options import Share
from module_maps.algorithms._targets import Retargeting
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class LabelSmoothingHparams(AlgorithmHparams):
    smoothing: Share = 0.1

    def initialize_object(self) -> Algorithm:
        return LabelSmoothing(self)


class LabelSmoothing(Retargeting):
    order = 40

    def on_loss(self, trainer: BaseTrainer, outputs: dict[str, Any], batch: Any) -> dict[str, Any]:
        smoothing = self.options.smoothing
        return self.retarget(outputs, lambda losses, costs: losses.lerp(costs.mean(1), smoothing))
