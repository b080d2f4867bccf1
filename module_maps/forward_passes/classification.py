"""Cross-entropy on batches of (input, label). A label of -100 is left out."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import nn
from torch.nn import functional

from module_maps.forward_passes._pairs import (
    caller,
    class_loss,
    class_scores,
    labels_in_data,
    split_pair,
)
from trainer import BaseTrainer

default_meters = ["accuracy"]


def gen_forward_pass_builder_fun(
    self: BaseTrainer,
    model: nn.Module,
    is_train: bool,
    *,
    class_weights: list[NonNegativeFloat] | None = None,
) -> Callable[[Any], dict[str, Any]]:
    weights = None if class_weights is None else torch.tensor(class_weights, device=self.device)
    loss = functools.partial(functional.cross_entropy, weight=weights)
    labels, call = labels_in_data(self, "num_classes"), caller(model)

    def forward(batch: Any) -> dict[str, Any]:
        inputs, target = split_pair(batch)
        scores = class_scores(self, call(inputs), target)
        return class_loss(loss, scores, target, weights, known_labels=labels)

    return forward
