"""Changes the target of a forward pass's cross-entropy, in a way that composes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainer import Algorithm

_NO_TARGET = -100


class Retargeting(Algorithm):
    _has_checked = False

    def retarget(
        self, outputs: dict[str, Any], change: Callable[[Tensor, Tensor], Tensor]
    ) -> dict[str, Any]:
        """`change(losses, costs)` gives new losses, from those so far and each class's cost."""
        scores, labels = outputs.get("prediction"), outputs.get("target")
        if not (isinstance(scores, Tensor) and isinstance(labels, Tensor)):
            raise self.refusal(
                'the forward pass must return "prediction" and "target" with its loss'
            )
        if (
            labels.is_floating_point()
            or labels.shape != (len(scores), *scores.shape[2:])
            or scores.ndim < 2
        ):
            raise self.refusal("it needs a score for each class, and whole-number labels")
        costs = -scores.log_softmax(1, dtype=torch.promote_types(scores.dtype, torch.float32))
        is_counted = weights = labels != _NO_TARGET
        if (class_weights := outputs.get("class_weights")) is not None:
            costs = costs * class_weights.view(-1, *[1] * (scores.ndim - 2))
            weights = class_weights[labels * is_counted] * is_counted
        losses, weight = outputs.get("sample_losses"), weights.sum()
        if losses is None:
            losses = cost_of(costs, labels)
            self._check_once(outputs["loss"], (losses * is_counted).sum() / weight)
        losses = change(losses, costs)
        return {**outputs, "loss": (losses * is_counted).sum() / weight, "sample_losses": losses}

    def _check_once(self, loss: Tensor, cross_entropy: Tensor) -> None:
        if not self._has_checked and cross_entropy.isfinite():
            self._has_checked = True
            if not torch.isclose(loss.to(cross_entropy), cross_entropy, rtol=0.02, atol=1e-5):
                raise self.refusal(
                    "the forward pass's loss isn't the plain cross-entropy of its prediction and "
                    f"target ({loss:.4g} against {cross_entropy:.4g})"
                )


def cost_of(costs: Tensor, labels: Tensor) -> Tensor:
    return costs.gather(1, labels.long().clamp(min=0).unsqueeze(1)).squeeze(1)
