"""Accuracy for scores of classes; for other predictions r2, mae and rmse."""

import math
from typing import Any

from module_maps.meters._shapes import paired_numbers
from module_maps.meters.accuracy import Accuracy
from module_maps.meters.r2 import R2


class ByTask:
    #: So that the log has test_r2, and not test_by_task_r2.
    name = ""

    def __init__(self) -> None:
        self._accuracy, self._r2 = Accuracy(), R2()
        #: How many numbers were predicted, and the sums of their absolute and squared errors.
        self._count = 0
        self._absolute: Any = 0.0
        self._squared: Any = 0.0

    def update(self, outputs: dict[str, Any]) -> None:
        if outputs.get("prediction_kind") == "class_scores":
            self._accuracy.update(outputs)
            return
        prediction, target = paired_numbers("by_task", outputs)
        self._r2.update(outputs)
        self._count += target.numel()
        self._absolute += (prediction - target).abs().sum()
        self._squared += (prediction - target).square().sum()

    def merge(self, other: "ByTask") -> None:
        self._accuracy.merge(other._accuracy)
        if other._count:
            self._r2.merge(other._r2)
            self._count += other._count
            self._absolute += float(other._absolute)
            self._squared += float(other._squared)

    def compute(self) -> dict[str, float]:
        if not self._count:
            return {"accuracy": self._accuracy.compute()}
        return {
            "r2": self._r2.compute(),
            "mae": float(self._absolute) / self._count,
            "rmse": math.sqrt(float(self._squared) / self._count),
        }
