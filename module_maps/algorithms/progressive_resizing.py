"""Trains on smaller images at first: `initial_scale` of their side until `start`, full by `end`.

Sides grow in steps of `multiple` pixels. The model must take images of any size.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from module_maps.algorithms._batches import inputs_and_rest, like, refuse_spatial_targets
from module_maps.algorithms._options import Share
from module_maps.algorithms._ramp import ramp
from trainer import Algorithm, AlgorithmHparams, BaseTrainer, Length


@dataclass
class ProgressiveResizingHparams(AlgorithmHparams):
    initial_scale: Share = 0.5
    start: Length = 0.2
    end: Length = 0.8
    multiple: PositiveInt = 4

    def initialize_object(self) -> Algorithm:
        return ProgressiveResizing(self)


class ProgressiveResizing(Algorithm):
    order = 35
    _has_checked = False

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        images, rest = inputs_and_rest(self, batch, images=True)
        if not self._has_checked:
            refuse_spatial_targets(self, images, rest)
            self._check_model(trainer, images[:1])
        first = self.options.initial_scale
        scale = first + (1 - first) * ramp(trainer, self.options.start, self.options.end)
        return like(batch, images if scale >= 1 else self._resized(images, scale), *rest)

    def _resized(self, images: Tensor, scale: float) -> Tensor:
        step = self.options.multiple
        size = [min(side, step * max(1, round(side * scale / step))) for side in images.shape[2:]]
        return functional.interpolate(images, size, mode="bilinear")

    def _check_model(self, trainer: BaseTrainer, images: Tensor) -> None:
        self._has_checked, small = True, self._resized(images, self.options.initial_scale)
        if small.shape == images.shape:
            raise self.refusal(f"images of {tuple(images.shape[2:])} are too small to shrink")
        try:
            with trainer.evaluating():
                trainer.model(small)
        except (RuntimeError, ValueError, AssertionError) as error:
            reason = f"the model takes no images of {tuple(small.shape[2:])}: {error}"
            raise self.refusal(reason) from None
