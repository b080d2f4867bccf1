"""Watches a loss of the user's own for two things that would silently go wrong."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from module_maps._labels import NO_TARGET, total_weight
from trainer import DataError

_CLASS_LOSSES = {f: inspect.signature(f) for f in (functional.cross_entropy, functional.nll_loss)}


class LossWatch(TorchFunctionMode):
    def __init__(self, prediction: Any, target: Tensor) -> None:
        super().__init__()
        self._prediction, self._target = prediction, target
        #: What each mean cross-entropy in the loss was the mean over.
        self.weights: list[Tensor] = []
        self._ignored: set[int] = set()

    @property
    def ignored(self) -> int:
        """The label that every cross-entropy over the target leaves out."""
        return min(self._ignored) if len(self._ignored) == 1 else NO_TARGET

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _CLASS_LOSSES:
            self._note_labels(_CLASS_LOSSES[function].bind(*args, **(kwargs or {})).arguments)
        elif {id(self._prediction), id(self._target)} <= set(map(id, args)):
            self._refuse_broadcast(result)
        return result

    def _note_labels(self, given: dict[str, Any]) -> None:
        labels, class_weights = given["target"], given.get("weight")
        ignored = given.get("ignore_index", NO_TARGET)
        if labels.numel() == self._target.numel():
            self._ignored.add(ignored)
        if given.get("reduction", "mean") == "mean" and not labels.is_floating_point():
            self.weights.append(total_weight(labels, class_weights, ignored))

    def _refuse_broadcast(self, result: Any) -> None:
        count = len(self._target) if self._target.ndim else 0
        shapes = {tuple(getattr(self._prediction, "shape", ())), tuple(self._target.shape)}
        is_mismatched = count > 1 and shapes == {(count,), (count, 1)}
        if is_mismatched and isinstance(result, Tensor) and result.shape == (count, count):
            raise DataError(
                f"the loss compares shapes ({count}, 1) and ({count},), which pairs every "
                "prediction with every target. Give both one shape, as with .flatten()."
            )
