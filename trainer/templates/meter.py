"""The mean probability of the likeliest class."""

from typing import Any


class Meter:
    """Keep sums, not means, so that the value doesn't depend on batches or ranks."""

    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def update(self, outputs: dict[str, Any]) -> None:
        """`outputs` is what the forward pass returned for one batch."""
        confidence = outputs["prediction"].softmax(1).amax(1)
        self.total += confidence.sum().item()
        self.count += confidence.numel()

    def merge(self, other: "Meter") -> None:
        self.total += other.total
        self.count += other.count

    def compute(self) -> float:
        return self.total / self.count
