"""What the meters from torchmetrics have in common: they learn the task from the first batch."""

from typing import Any, Literal

from torch import Tensor

from module_maps._extras import import_extra
from trainer import DataError, as_meter

torchmetrics = import_extra("torchmetrics", "metrics")

Average = Literal["macro", "micro", "weighted", "none"]


class FromTorchmetrics:
    def __init__(self, class_name: str, **options: Any) -> None:
        self._class_name, self._options = class_name, options
        self._meter: Any = None

    def read(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The two as torchmetrics takes them, and the options that follow from their shapes."""
        raise NotImplementedError

    def update(self, outputs: dict[str, Any]) -> None:
        prediction, target, options = self.read(outputs["prediction"], outputs["target"])
        if self._meter is None:
            metric = getattr(torchmetrics, self._class_name)(**options, **self._options)
            self._meter = as_meter(metric)
        self._meter.update({"prediction": prediction, "target": target})

    def merge(self, other: "FromTorchmetrics") -> None:
        self._meter.merge(other._meter)

    def compute(self) -> Any:
        return self._meter.compute()


class OverClasses(FromTorchmetrics):
    """One logit for each sample is binary; a score for each class, multiclass or multilabel."""

    def read(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        # As probabilities: torchmetrics would guess, batch by batch, whether they are logits.
        scores, options = prediction.float(), {"ignore_index": -100, "validate_args": False}
        if scores.numel() == target.numel() == len(target):
            return (
                scores.flatten().sigmoid(),
                target.flatten().long(),
                {"task": "binary", **options},
            )
        if scores.shape == target.shape:
            task = {"task": "multilabel", "num_labels": scores.shape[1]}
            return scores.sigmoid(), target.long(), task | options
        if target.is_floating_point() or target.shape != (len(scores), *scores.shape[2:]):
            raise _mismatch(self._class_name, scores, target)
        task = {"task": "multiclass", "num_classes": scores.shape[1]}
        return scores.softmax(1), target.long(), task | options


class OverNumbers(FromTorchmetrics):
    def read(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        if prediction.squeeze().shape != target.squeeze().shape:
            raise _mismatch(self._class_name, prediction, target)
        rows = len(target)
        return prediction.double().reshape(rows, -1), target.double().reshape(rows, -1), {}


def _mismatch(name: str, prediction: Tensor, target: Tensor) -> DataError:
    return DataError(
        f"the meter {name} can't compare predictions of shape {tuple(prediction.shape)} with "
        f"{target.dtype} targets of shape {tuple(target.shape)}"
    )
