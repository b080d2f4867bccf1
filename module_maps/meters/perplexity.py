"""The exponential of the mean loss."""

from typing import Any

import torch


class Perplexity:
    def __init__(self) -> None:
        self._loss: Any = 0.0
        self._weight: Any = 0.0

    def update(self, outputs: dict[str, Any]) -> None:
        loss = outputs["loss"].double()
        weight = torch.zeros_like(loss) + outputs["weight"]
        self._loss += torch.where(weight == 0, 0.0, loss * weight)
        self._weight += weight

    def merge(self, other: "Perplexity") -> None:
        self._loss += float(other._loss)
        self._weight += float(other._weight)

    def compute(self) -> float:
        return float(torch.exp(self._loss / self._weight))
