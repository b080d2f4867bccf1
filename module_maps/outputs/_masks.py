"""What the report shows of a segmentation: the pixels' confusion, and the worst images."""

import base64
import colorsys
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from module_maps.outputs._pictures import is_picture, png, shrunk, thumbnail

_WORST = 6
_UNLABELLED = (0.5, 0.5, 0.5)


def predicted_masks(scores: Tensor, target: Tensor, kind: str | None) -> Tensor | None:
    """The class of each pixel. None unless these are the scores and labels of a segmentation."""
    if scores.ndim != 4 or target.numel() * scores.shape[1] != scores.numel():
        return None
    if scores.shape[1] > 1:
        return None if target.is_floating_point() else scores.argmax(1)
    if kind is None:
        return None
    return (scores[:, 0] > (0.5 if kind == "probabilities" else 0)).long()


class Masks:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec = spec
        self.confusion: Counter[tuple[int, int]] = Counter()
        #: The share of wrong pixels, index, input, true mask and predicted mask of each.
        self._worst: list[tuple[float, int, Tensor | None, Tensor, Tensor]] = []

    def add(self, index: int, image: Any, true: Tensor, predicted: Tensor, classes: int) -> None:
        is_labelled = (true >= 0) & (true < classes)
        pairs, counts = (true * classes + predicted)[is_labelled].unique(return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self.confusion[divmod(pair, classes)] += count
        if wrong := int((true != predicted)[is_labelled].sum()):
            share = wrong / int(is_labelled.sum())
            self._worst.append((share, index, image, true.where(is_labelled, -1), predicted))
            self._worst = sorted(self._worst, key=lambda each: (-each[0], each[1]))[:_WORST]

    def worst(self) -> list[dict[str, Any]]:
        return [
            {"index": index, "wrong": share, "pictures": self._pictures(*tensors)}
            for share, index, *tensors in self._worst
        ]

    def _pictures(self, image: Any, true: Any, predicted: Any) -> dict[str, str]:
        files = {"input": thumbnail(image, self._spec)} if is_picture(image) else {}
        files |= {"true": _coloured(true), "predicted": _coloured(predicted)}
        return {title: base64.b64encode(file).decode() for title, file in files.items()}


def _coloured(mask: Tensor) -> bytes:
    """Class 0 is black. Steps of the golden ratio keep the other hues apart."""
    mask = shrunk(mask[None].float(), "nearest")[0].long()
    labels, places = mask.unique(return_inverse=True)
    colours = [
        _UNLABELLED if label < 0 else colorsys.hsv_to_rgb(label * 0.618 % 1, 0.7, float(label > 0))
        for label in labels.tolist()
    ]
    return png(torch.tensor(colours)[places].permute(2, 0, 1))
