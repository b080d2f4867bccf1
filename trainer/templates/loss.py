"""Focal loss, for the forward pass `supervised`."""

from torch import Tensor
from torch.nn import functional


def loss(prediction: Tensor, target: Tensor, *, gamma: float = 2.0) -> Tensor:
    """The mean over the samples. For a mean over anything else, return `loss` and `weight`."""
    each = functional.cross_entropy(prediction, target, reduction="none")
    return ((1 - (-each).exp()) ** gamma * each).mean()
