"""Changes the target of a forward pass's cross-entropy, in a way that composes.

The cross-entropy is read from the loss's autograd graph. So any forward pass will do, and a loss
that merely comes close to one in value is never taken for it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from module_maps._labels import total_weight
from trainer import Algorithm, BaseTrainer

#: Where in the outputs one algorithm leaves the next the cross-entropy, and the loss that it gave.
_KEY = "_retargeted"
#: torch's number for reduction="mean".
_MEAN = 1


class CrossEntropy(NamedTuple):
    log_probabilities: Tensor
    class_weights: Tensor | None
    ignored: int
    #: The labels, each set with its share.
    targets: tuple[tuple[float, Tensor], ...]
    #: The rest of the loss, such as a penalty.
    other_terms: Tensor | None = None
    smoothing: float = 0.0

    def loss(self) -> Tensor:
        terms = [] if self.other_terms is None else [self.other_terms]
        for share, labels in self.targets:
            plain = functional.nll_loss(
                self.log_probabilities, labels, self.class_weights, ignore_index=self.ignored
            )
            terms.append(share * (1 - self.smoothing) * plain)
            if self.smoothing:
                terms.append(share * self.smoothing * self._against_uniform(labels))
        return sum(terms[1:], terms[0])

    def _against_uniform(self, labels: Tensor) -> Tensor:
        logs, weight = (
            self.log_probabilities,
            total_weight(labels, self.class_weights, self.ignored),
        )
        if self.class_weights is not None:
            logs = logs * self.class_weights.view(-1, *[1] * (logs.ndim - 2))
        return (logs.sum(1) * (labels != self.ignored)).sum() / (weight * -logs.shape[1])


class Retargeting(Algorithm):
    _has_checked = False

    def retargeted(self, found: CrossEntropy) -> CrossEntropy:
        raise NotImplementedError

    def on_loss(self, trainer: BaseTrainer, outputs: dict[str, Any], batch: Any) -> dict[str, Any]:
        if not outputs["loss"].requires_grad:  # All that this batch reached is frozen.
            return outputs
        loss = outputs["loss"]
        found, left = outputs.get(_KEY) or (self._found_in(loss), loss)
        if loss is not left:
            raise self.refusal("an algorithm between it and the mixing one has changed the loss")
        changed = self.retargeted(found)
        loss = changed.loss()
        return {**outputs, "loss": loss, _KEY: (changed, loss)}

    def _found_in(self, loss: Tensor) -> CrossEntropy:
        nodes = list(_cross_entropies(loss.grad_fn))
        if len(nodes) != 1:
            raise self.refusal(
                "the loss must be one mean cross-entropy over whole-number labels, from torch's "
                "cross_entropy or nll_loss with no smoothing of its own. Other terms may be added"
            )
        node = nodes[0]
        # Autograd gives a negative index back as an unsigned one.
        ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63
        labels = ((1.0, node._saved_target),)
        found = CrossEntropy(node._saved_self, node._saved_weight, ignored, labels)
        if not self._has_checked:
            self._has_checked = True
            if (torch.logsumexp(found.log_probabilities, 1).abs() > 0.05).any():
                raise self.refusal("what nll_loss is given aren't log-probabilities")
        return found if node is loss.grad_fn else found._replace(other_terms=loss - found.loss())


def _cross_entropies(node: Any) -> Iterator[Any]:
    """Those among the terms of a sum."""
    name = type(node).__name__
    if name in ("NllLossBackward0", "NllLoss2DBackward0") and node._saved_reduction == _MEAN:
        yield node
    elif name == "AddBackward0" and node._saved_alpha == 1:
        for term, _ in node.next_functions:
            yield from _cross_entropies(term)
