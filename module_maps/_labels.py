"""What the built-ins agree on about class labels."""

from torch import Tensor

#: The label of a position that has no target. It is torch's own default.
NO_TARGET = -100


def total_weight(labels: Tensor, class_weights: Tensor | None, ignored: int = NO_TARGET) -> Tensor:
    """What torch's mean cross-entropy is the mean over."""
    is_counted = labels != ignored
    if class_weights is None:
        return is_counted.sum()
    return (class_weights[labels.long() * is_counted] * is_counted).sum()
