"""Next-token cross-entropy on batches of (ids, next ids), with logits only where there is a target.

It gives the loss of `language_model`, weighted by token, and saves the output layer's work on
prompts and padding. That layer is the model's `get_output_embeddings()`, or its `head`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from module_maps._labels import NO_TARGET
from module_maps.forward_passes._pairs import (
    as_prediction,
    caller,
    class_loss,
    labels_in_data,
    split_pair,
)
from trainer import BaseTrainer, DataError

default_meters = ["perplexity"]


def gen_forward_pass_builder_fun(
    self: BaseTrainer, model: nn.Module, is_train: bool
) -> Callable[[Any], dict[str, Any]]:
    tokens, call = labels_in_data(self, "vocab_size"), caller(model)
    find_head = getattr(model, "get_output_embeddings", None)
    head = find_head() if find_head else dict(model.named_children()).get("head")

    def forward(batch: Any) -> dict[str, Any]:
        ids, next_ids = split_pair(batch)
        if next_ids.ndim != 2 or getattr(ids, "shape", None) != next_ids.shape:
            raise DataError("sft takes batches of (ids, next ids), both of shape (batch, time)")
        places, is_narrowed = torch.where(next_ids != NO_TARGET), False

        # A hook, so that whatever the model does to the logits afterwards is still done.
        def narrow(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
            nonlocal is_narrowed
            is_narrowed = len(inputs) == 1 and inputs[0].shape[:-1] == ids.shape
            return (inputs[0][places][None],) if is_narrowed else None

        with head.register_forward_pre_hook(narrow) if head is not None else nullcontext():
            scores = as_prediction(call(ids))
        scores = scores.squeeze(0) if is_narrowed else scores[places]
        return class_loss(functional.cross_entropy, scores, next_ids[places], known_labels=tokens)

    return forward
