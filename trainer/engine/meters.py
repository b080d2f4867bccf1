"""Lets a torchmetrics metric, or a function of (prediction, target), serve as a meter."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from trainer.engine.precision import widened
from trainer.errors import DataError

#: The reductions by which torchmetrics merges two states exactly. Its mean isn't one of them.
_EXACT_REDUCTIONS = {"dim_zero_sum", "dim_zero_max", "dim_zero_min", "dim_zero_cat"}


def is_torchmetrics(cls: type) -> bool:
    return any(each.__module__ == "torchmetrics.metric" for each in cls.__mro__)


def as_meter(metric: Any) -> Any:
    """An object with `update(outputs)`, `merge(other)` and `compute()`."""
    if is_torchmetrics(type(metric)):
        return _Torchmetric(metric)
    if not hasattr(metric, "update"):
        return _OfWholeSplit(metric)
    parameters = inspect.signature(metric.update).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return _OfPairs(metric) if len(required) == 2 else metric


class _OfPairs:
    def __init__(self, metric: Any) -> None:
        self.metric, self.name = metric, getattr(metric, "name", None)

    def update(self, outputs: dict[str, Any]) -> None:
        self.metric.update(outputs["prediction"], outputs["target"])

    def merge(self, other: Any) -> None:
        self.metric.merge(other.metric)

    def compute(self) -> Any:
        return self.metric.compute()


class _Torchmetric:
    def __init__(self, metric: Any) -> None:
        self._metric = metric
        # The core merges the ranks. torchmetrics' own sync would count each of them again.
        for each in metric.modules():
            each.sync_on_compute = each._to_sync = False
        self._is_classifiers = any(
            each.__module__.startswith("torchmetrics.classification.")
            for each in type(metric).__mro__
        )
        is_sent = torch.distributed.is_initialized() and torch.distributed.get_rank() > 0
        #: For a metric whose states can't be merged, the batches themselves.
        self._batches: list[Any] | None = [] if is_sent and not _states_add_up(metric) else None
        self._state: dict[str, Any] = {}

    def update(self, outputs: dict[str, Any]) -> None:
        prediction, target = _pair(outputs)
        if self._is_classifiers:
            prediction, target = _for_classifier(prediction, target, outputs.get("prediction_kind"))
        if self._batches is not None:
            self._batches.append(_moved((prediction, target), "cpu"))
            return
        if isinstance(prediction, Tensor) and self._metric.device != prediction.device:
            self._metric.to(prediction.device)
        self._metric.update(prediction, target)

    def merge(self, other: "_Torchmetric") -> None:
        metric = self._metric
        if other._batches is None:
            state = other._state or other._metric.metric_state
            metric.merge_state(_moved(state, metric.device))
        for batch in other._batches or ():
            metric.update(*_moved(batch, metric.device))

    def compute(self) -> Any:
        return self._metric.compute()

    def __getstate__(self) -> dict[str, Any]:
        """Only what `merge` reads: the metric itself may hold a lambda, or a whole network."""
        return {"_batches": self._batches, "_state": _moved(self._metric.metric_state, "cpu")}


class _OfWholeSplit:
    """Called once, since a mean over batches is right only for metrics that are means."""

    def __init__(self, function: Callable[[Tensor, Tensor], Any]) -> None:
        self._function: Any = function
        self._batches: list[tuple[Tensor, Tensor]] = []

    def update(self, outputs: dict[str, Any]) -> None:
        self._batches.append(_moved(_pair(outputs), "cpu"))

    def merge(self, other: Any) -> None:
        self._batches += other._batches

    def compute(self) -> Any:
        try:
            prediction, target = map(torch.cat, zip(*self._batches, strict=True))
        except (RuntimeError, TypeError) as error:
            raise DataError(
                f"a function as a meter needs batches that can be joined into one tensor ({error})."
                " For others, write a class with update, merge and compute."
            ) from None
        return self._function(prediction, target)

    def __getstate__(self) -> dict[str, Any]:
        return {"_batches": self._batches}  # The function may be a lambda, and rank 0 has it.


def _pair(outputs: dict[str, Any]) -> tuple[Any, Any]:
    pair = outputs["prediction"], outputs["target"]
    return tree_map_only(Tensor, lambda tensor: torch.atleast_1d(widened(tensor)), pair)


def _for_classifier(prediction: Tensor, target: Tensor, kind: str | None) -> tuple[Tensor, Tensor]:
    """torchmetrics guesses batch by batch what are logits, and is wrong if all lie in [0, 1]."""
    if kind == "class_scores":
        return prediction.softmax(1), target.argmax(1) if target.is_floating_point() else target
    if kind in ("logits", "probabilities"):
        scores = prediction.sigmoid() if kind == "logits" else prediction
        return scores, target.round().long()
    return prediction, target


def _states_add_up(metric: Any) -> bool:
    reductions = {getattr(each, "__name__", None) for each in metric._reductions.values()}
    is_plain = metric.full_state_update is False and not list(metric.children())
    return is_plain and reductions <= _EXACT_REDUCTIONS


def _moved(values: Any, device: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), values)
