"""The area under the ROC curve, each class against the rest.

A class with no positive or no negative sample has no area, and is left out of an average.
"""

import warnings
from typing import Any, Literal

import torch
from torch import Tensor

from module_maps._labels import NO_TARGET
from module_maps.meters._torchmetrics import OverClasses


class AUROC(OverClasses):
    def __init__(self, average: Literal["macro", "weighted", "none"] = "macro") -> None:
        super().__init__("AUROC", average="none")  # Its averages count a missing class as 0.
        self.name = "auroc" if average == "macro" else f"auroc_{average}"
        self._average = average
        self._positives: Any = 0
        self._counted: Any = 0

    def read(self, outputs: dict[str, Any]) -> tuple[Tensor, Tensor, dict[str, Any]]:
        scores, labels, task = super().read(outputs)
        if task["task"] == "multiclass":
            kept = labels[labels != NO_TARGET]
            self._positives += kept.bincount(minlength=task["num_classes"]).cpu()
            self._counted += len(kept)
        else:
            rows = labels.unsqueeze(1) if labels.ndim == 1 else labels
            by_label = rows.transpose(0, 1).flatten(1)
            self._positives += (by_label == 1).sum(1).cpu()
            self._counted += (by_label != NO_TARGET).sum(1).cpu()
        return scores, labels, task

    def merge(self, other: Any) -> None:
        super().merge(other)
        self._positives += other._positives
        self._counted += other._counted

    def compute(self) -> Any:
        has_area = (self._positives > 0) & (self._positives < self._counted)
        areas = torch.full(has_area.shape, torch.nan, dtype=torch.float64)
        if has_area.any():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No (positive|negative) samples")
                areas = torch.where(has_area, super().compute().cpu(), areas)
        if self._average == "none":
            return areas.squeeze()
        weights = has_area * (self._positives if self._average == "weighted" else 1)
        return (areas[has_area] * weights[has_area]).sum() / weights.sum()
