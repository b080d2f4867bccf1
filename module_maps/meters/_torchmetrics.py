"""What the meters from torchmetrics have in common: they learn the task from the first batch."""

from typing import Any, Literal

import torch
from torch import Tensor

from module_maps._extras import import_extra
from module_maps._labels import NO_TARGET, scored_target
from module_maps.meters._shapes import mismatch, paired_numbers
from trainer import DataError, as_meter

torchmetrics = import_extra("torchmetrics", "metrics")

Average = Literal["macro", "micro", "weighted", "none"]


class FromTorchmetrics:
    def __init__(self, class_name: str, **options: Any) -> None:
        self._class_name, self._options = class_name, options
        self._task: dict[str, Any] = {}
        self._meter: Any = None

    def read(self, outputs: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """Prediction and target as torchmetrics takes them, and the options that follow."""
        raise NotImplementedError

    def build(self, task: dict[str, Any]) -> Any:
        return getattr(torchmetrics, self._class_name)(**task, **self._options)

    def update(self, outputs: dict[str, Any]) -> None:
        prediction, target, task = self.read(outputs)
        self._meter_for(task).update({"prediction": prediction, "target": target})

    def merge(self, other: "FromTorchmetrics") -> None:
        self._meter_for(other._task).merge(other._meter)

    def compute(self) -> Any:
        return self._meter.compute()

    def _meter_for(self, task: dict[str, Any]) -> Any:
        if self._meter is None:
            self._meter, self._task = as_meter(self.build(task)), task
        if task != self._task:
            raise DataError(
                f"the meter {self._class_name} read one batch as {self._task}, another as {task}"
            )
        return self._meter


class OverClasses(FromTorchmetrics):
    """One logit for each sample is binary; a score for each class, multiclass or multilabel."""

    def __init__(self, class_name: str, **options: Any) -> None:
        super().__init__(class_name, ignore_index=NO_TARGET, validate_args=False, **options)

    def read(self, outputs: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
        scores, target = torch.atleast_1d(outputs["prediction"].double(), scored_target(outputs))
        kind = outputs.get("prediction_kind")
        if kind == "class_scores" and target.shape == scores.shape:
            target = target.argmax(1)  # Probabilities.
        if scores.numel() != target.numel():
            if target.is_floating_point() or target.shape != (len(scores), *scores.shape[2:]):
                raise mismatch(self._class_name, scores, target)
            self._check_labels(target, scores.shape[1] - 1)
            task = {"task": "multiclass", "num_classes": scores.shape[1]}
            return scores if kind == "probabilities" else scores.softmax(1), target.long(), task
        if scores.squeeze().shape != target.squeeze().shape:
            raise mismatch(self._class_name, scores, target)
        self._check_labels(target, 1)
        labels = target.double().round().long().reshape(scores.shape)
        if kind != "probabilities":
            # Into [0, 1], or torchmetrics would guess batch by batch whether they are logits.
            # A sigmoid has the same order and threshold, but rounds all large logits to a tie.
            scores = (torch.nn.functional.softsign(scores.clamp(-1e12, 1e12)) + 1) / 2
        if scores.ndim == 1 or scores.shape[1] == 1:
            return scores.flatten(), labels.flatten(), {"task": "binary"}
        return scores, labels, {"task": "multilabel", "num_labels": scores.shape[1]}

    def _check_labels(self, target: Tensor, highest: int) -> None:
        labels = target.double()
        outside = labels[((labels < 0) | (labels > highest)) & (labels != NO_TARGET)]
        if len(outside):
            raise DataError(
                f"the meter {self._class_name} needs labels from 0 to {highest}, or {NO_TARGET} to "
                f"leave one out; got {float(outside[0]):g}"
            )


class OverNumbers(FromTorchmetrics):
    def read(self, outputs: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
        prediction, target = paired_numbers(self._class_name, outputs)
        return prediction.flatten(), target.flatten(), {}

    def build(self, task: dict[str, Any]) -> Any:
        return super().build(task).set_dtype(torch.float64)  # Its sums, which are float32.
