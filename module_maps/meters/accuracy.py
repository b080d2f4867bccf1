"""The share of labels that are among the `top_k` highest scores."""

from typing import Any

from pydantic import PositiveInt

from module_maps._labels import NO_TARGET, scored_target
from trainer import DataError


class Accuracy:
    def __init__(self, top_k: PositiveInt = 1) -> None:
        self.name = "accuracy" if top_k == 1 else f"accuracy_top{top_k}"
        self._top_k = top_k
        # Sums stay on the device, so that an evaluation never waits for a GPU.
        self._right: Any = 0
        self._counted: Any = 0
        self._multi_label: Any = 0
        self._unknown: Any = 0

    def update(self, outputs: dict[str, Any]) -> None:
        scores, labels = outputs["prediction"], scored_target(outputs)
        if labels.shape == scores.shape and scores.ndim > 1 and scores.shape[1] > 1:
            self._multi_label += ((labels.float().sum(1) - 1).abs() > 0.05).sum()
            labels = labels.argmax(1)  # Probabilities.
        if scores.ndim < 2 or labels.shape != (len(scores), *scores.shape[2:]):
            raise DataError(
                "accuracy needs a score for each class in dimension 1, and labels; got shapes "
                f"{tuple(scores.shape)} and {tuple(labels.shape)}"
            )
        if self._top_k == 1:
            chosen = scores.argmax(1, keepdim=True)
        else:
            chosen = scores.topk(min(self._top_k, scores.shape[1]), 1).indices
        self._right += (chosen == labels.unsqueeze(1)).sum()
        is_counted = labels.long() != NO_TARGET
        self._counted += is_counted.sum()
        self._unknown += (is_counted & ((labels < 0) | (labels.long() >= scores.shape[1]))).sum()

    def merge(self, other: "Accuracy") -> None:
        self._right += int(other._right)
        self._counted += int(other._counted)
        self._multi_label += int(other._multi_label)
        self._unknown += int(other._unknown)

    def compute(self) -> float:
        if self._multi_label:
            raise DataError("accuracy needs one label a sample, or probabilities that sum to 1")
        if self._unknown:
            raise DataError(
                f"the meter accuracy got {int(self._unknown):,} labels that are none of the "
                f"model's classes. To leave one out, make it {NO_TARGET}, or return it from the "
                'loss or forward pass, as in "ignored_labels": (255,).'
            )
        return int(self._right) / int(self._counted) if self._counted else float("nan")
