"""Matches a prediction with its target."""

from typing import Any

import torch
from torch import Tensor

from trainer import DataError


def paired_numbers(meter: str, outputs: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Both in float64, with a row for each sample and a column for each output."""
    prediction, target = torch.atleast_1d(outputs["prediction"], outputs["target"])
    if prediction.squeeze().shape != target.squeeze().shape:
        raise mismatch(meter, prediction, target)
    rows = len(target)
    return prediction.double().reshape(rows, -1), target.double().reshape(rows, -1)


def mismatch(meter: str, prediction: Tensor, target: Tensor) -> DataError:
    return DataError(
        f"the meter {meter} can't compare predictions of shape {tuple(prediction.shape)} with "
        f"{target.dtype} targets of shape {tuple(target.shape)}"
    )
