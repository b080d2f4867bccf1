"""What the built-ins agree on about class labels."""

from typing import Any

import torch
from torch import Tensor

#: The label of a position that has no target. It is torch's own default.
NO_TARGET = -100


def total_weight(labels: Tensor, class_weights: Tensor | None, ignored: int = NO_TARGET) -> Tensor:
    """What torch's mean cross-entropy is the mean over."""
    is_counted = labels != ignored
    if class_weights is None:
        return is_counted.sum()
    return (class_weights[labels.long() * is_counted] * is_counted).sum()


def ignoring(label: int) -> dict[str, tuple[int, ...]]:
    """The outputs that tell meters which label a loss leaves out. A number would be logged."""
    return {} if label == NO_TARGET else {"ignored_labels": (label,)}


def scored_target(outputs: dict[str, Any]) -> Tensor:
    """The forward pass's `target`, with NO_TARGET for each of its `ignored_labels`."""
    target = outputs["target"]
    for label in outputs.get("ignored_labels", ()):
        target = target if target.is_floating_point() else target.long()  # Masks come as bytes.
        target = torch.where(target == label, NO_TARGET, target)
    return target
