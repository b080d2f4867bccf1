"""The contrastive InfoNCE loss, on batches of two views of each sample.

The model embeds each view, and each embedding must pick its partner out of the whole global
batch, in both directions.
"""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import nn
from torch.nn import functional

from module_maps.forward_passes._pairs import split_pair
from trainer import BaseTrainer, DataError

whole_batch = True


def gen_forward_pass_builder_fun(
    self: BaseTrainer, model: nn.Module, is_train: bool, *, temperature: PositiveFloat = 0.1
) -> Callable[[Any], Any]:
    def forward(batch: Any) -> Any:
        views = split_pair(batch)
        if _form(views[0]) != _form(views[1]):
            shapes = " and ".join(str(tuple(view.shape)) for view in views)
            raise DataError(f"info_nce needs two views of each sample; got shapes {shapes}")
        left, right = (self.gather(functional.normalize(model(view).flatten(1))) for view in views)
        scores = left @ right.T / temperature
        partners = torch.arange(len(scores), device=scores.device)
        return sum(functional.cross_entropy(each, partners) for each in (scores, scores.T)) / 2

    return forward


def _form(view: torch.Tensor) -> Any:
    """What two views share. Crops and sequences may differ in size; plain vectors may not."""
    return view.shape if view.ndim == 2 and view.is_floating_point() else view.ndim
