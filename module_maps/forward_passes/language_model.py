"""Next-token cross-entropy on batches of (ids, next ids), weighted by token. -100 is padding."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from module_maps.forward_passes._pairs import (
    as_prediction,
    caller,
    class_loss,
    labels_in_data,
    split_pair,
)
from trainer import BaseTrainer

default_meters = ["perplexity"]


def gen_forward_pass_builder_fun(
    self: BaseTrainer, model: nn.Module, is_train: bool
) -> Callable[[Any], dict[str, Any]]:
    tokens, call = labels_in_data(self, "vocab_size"), caller(model)

    def forward(batch: Any) -> dict[str, Any]:
        ids, next_ids = split_pair(batch)
        scores = as_prediction(call(ids))
        logits = scores.reshape(-1, scores.shape[-1])
        return class_loss(functional.cross_entropy, logits, next_ids.flatten(), known_labels=tokens)

    return forward
