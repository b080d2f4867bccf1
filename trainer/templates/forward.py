"""Cross-entropy on batches of (input, label)."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from trainer import BaseTrainer

default_meters = ["accuracy"]


def gen_forward_pass_builder_fun(
    self: BaseTrainer, model: nn.Module, is_train: bool, *, temperature: float = 1.0
) -> Callable[[Any], dict[str, Any]]:
    def forward(batch: Any) -> dict[str, Any]:
        inputs, labels = batch
        scores = model(inputs) / temperature
        return {
            "loss": functional.cross_entropy(scores, labels),
            # What the loss is the mean over. For a mean over tokens, count the tokens.
            "weight": labels.numel(),
            # For the meters.
            "prediction": scores,
            "target": labels,
        }

    return forward
