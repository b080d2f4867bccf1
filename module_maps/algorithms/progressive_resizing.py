"""Trains on smaller images at first: `initial_scale` of their side until `start`, full by `end`.

Sides grow in steps of `multiple` pixels. The model must take images of any size.
"""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from module_maps.algorithms._batches import inputs_and_rest, like, refuse_spatial_targets
from module_maps.algorithms._options import Share
from module_maps.algorithms._ramp import Ramp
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

    def on_setup(self, trainer: BaseTrainer) -> None:
        # Now, since after a resume the builder could reset state that has just been loaded.
        self._forward = trainer.gen_forward_pass_builder_fun(trainer.model, False)
        self._ramp = Ramp(self, trainer, self.options.start, self.options.end)

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        images, rest = inputs_and_rest(self, batch, images=True)
        if not self._has_checked:
            refuse_spatial_targets(self, images, rest)
            self._check_model(trainer, batch)
        first = self.options.initial_scale
        scale = first + (1 - first) * self._ramp.at(trainer.step)
        return like(batch, images if scale >= 1 else self._resized(images, scale), *rest)

    def _resized(self, images: Tensor, scale: float) -> Tensor:
        step = self.options.multiple
        size = [min(side, step * max(1, round(side * scale / step))) for side in images.shape[2:]]
        return functional.interpolate(images, size, mode="bilinear")

    def _check_model(self, trainer: BaseTrainer, batch: Any) -> None:
        """Through the forward pass, which alone knows how the model is called."""
        images, *rest = batch
        self._has_checked, small = True, self._resized(images, self.options.initial_scale)
        if small.shape == images.shape:
            raise self.refusal(f"images of {tuple(images.shape[2:])} are too small to shrink")
        with trainer.evaluating():
            try:
                self._forward(like(batch, small, *rest))
            except (RuntimeError, ValueError, AssertionError) as error:
                self._forward(batch)  # An error that the size didn't cause is left to show itself.
                reason = f"the model takes no images of {tuple(small.shape[2:])}: {error}"
                raise self.refusal(reason) from None
        torch.clear_autocast_cache()  # It may hold casts of the weights that pass no gradient.
