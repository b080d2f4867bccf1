"""Lets a torchmetrics metric, or a function of (prediction, target), serve as a meter."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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


class _Torchmetric(_OfPairs):
    def __init__(self, metric: Any) -> None:
        super().__init__(metric)
        # The core merges the ranks. torchmetrics' own sync would count each of them again.
        for each in metric.modules():
            each.sync_on_compute = each._to_sync = False
        states_add_up = metric.full_state_update is False and not list(metric.children())
        is_merged = torch.distributed.is_initialized() and not states_add_up
        #: For a metric whose states can't be merged, the batches themselves.
        self._batches: list[tuple[Tensor, Tensor]] | None = [] if is_merged else None

    def update(self, outputs: dict[str, Any]) -> None:
        prediction, target = outputs["prediction"], outputs["target"]
        if self.metric.device != prediction.device:
            self.metric.to(prediction.device)
        if prediction.dtype in (torch.bfloat16, torch.float16):
            prediction = prediction.float()
        self.metric.update(prediction, target)
        if self._batches is not None:
            self._batches.append((prediction.cpu(), target.cpu()))

    def merge(self, other: Any) -> None:
        device = self.metric.device
        if other._batches is None:
            self.metric.merge_state(other.metric.to(device))
        for prediction, target in other._batches or ():
            self.metric.update(prediction.to(device), target.to(device))


class _OfWholeSplit:
    """Called once, since a mean over batches is right only for metrics that are means."""

    def __init__(self, function: Callable[[Tensor, Tensor], Any]) -> None:
        self._function: Any = function
        self._batches: list[tuple[Tensor, Tensor]] = []

    def update(self, outputs: dict[str, Any]) -> None:
        self._batches.append((outputs["prediction"].cpu(), outputs["target"].cpu()))

    def merge(self, other: Any) -> None:
        self._batches += other._batches

    def compute(self) -> Any:
        return self._function(*map(torch.cat, zip(*self._batches, strict=True)))

    def __getstate__(self) -> dict[str, Any]:
        return {"_batches": self._batches}  # The function may be a lambda, and every rank has it.
