"""What mixup and cutmix share: each sample is blended with another of its micro-batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from module_maps.algorithms._batches import described, inputs_and_rest, like
from module_maps.algorithms._targets import CrossEntropy, Retargeting
from trainer import BaseTrainer


class Mixing(Retargeting):
    order = 30
    needs_images = False

    def blend(self, inputs: Tensor, partners: Tensor, share: float) -> tuple[Tensor, float]:
        """The blend with about `share` of `inputs` in it, and the share that it really has."""
        raise NotImplementedError

    def on_start(self, trainer: BaseTrainer) -> None:
        largest = trainer.opts["epoch_iter"]["batch_per_device"]
        if largest == 1 or trainer.global_batch_size <= trainer.world_size:
            raise self.refusal("a micro-batch of one sample has nothing to mix it with")

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        inputs, rest = inputs_and_rest(self, batch, self.needs_images)
        if not (len(rest) == 1 and isinstance(rest[0], Tensor) and rest[0].numel() == len(inputs)):
            raise self.refusal(f"it needs one label for each input; got {described(batch)}")
        self._order = torch.randperm(len(inputs), device=inputs.device)
        share = float(np.random.beta(self.options.alpha, self.options.alpha))
        blended, self._share = self.blend(inputs, inputs[self._order], share)
        return like(batch, blended, *rest)

    def retargeted(self, found: CrossEntropy) -> CrossEntropy:
        """The partners' labels are the same ones in another order, so the weight stays."""
        if len(found.targets) > 1:
            raise self.refusal("another algorithm has mixed the batch already")
        labels = found.targets[0][1]
        if labels.shape != self._order.shape:
            raise self.refusal(f"the cross-entropy is over {described(labels)}, not the samples")
        targets = (self._share, labels), (1 - self._share, labels[self._order])
        return found._replace(targets=targets)
