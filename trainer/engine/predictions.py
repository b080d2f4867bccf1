"""Turns a model's scores into what a person wants to read."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from trainer.errors import DataError


def in_target_units(model: nn.Module, data_spec: Any) -> nn.Module:
    """Has a model that learnt a standardised target give the target itself."""
    if isinstance(data_spec, dict) and (scaling := data_spec.get("output_scaling")):
        dtype = getattr(torch, scaling.get("dtype", "float32"))
        hook = functools.partial(_unscaled, scaling["mean"], scaling["scale"], dtype)
        model.register_forward_hook(hook)
    return model


def _unscaled(mean: float, scale: float, dtype: torch.dtype, _: Any, __: Any, output: Any) -> Any:
    return getattr(output, "logits", output).to(dtype) * scale + mean


def prediction_columns(prediction: Tensor, data_spec: Any) -> dict[str, list[Any]]:
    """The likeliest of the data's classes with its probability, or else the values themselves."""
    spec = data_spec if isinstance(data_spec, dict) else {}
    classes = spec.get("classes") or range(spec.get("num_classes") or 0)
    rows = prediction.reshape(len(prediction), -1)
    if not classes:
        # Through the shortest text that gives the same float, so that 0.1 isn't 0.10000000149.
        values = rows.numpy().astype(str).astype(float).T.tolist()
        return {f"prediction_{n}" if n else "prediction": each for n, each in enumerate(values)}
    if rows.shape[1] == 1 and len(classes) == 2:  # The logit of the second class.
        rows = rows * rows.new_tensor([0, 1])
    if rows.shape[1] < len(classes):
        raise DataError(f"the model gives {rows.shape[1]} scores for {len(classes)} classes")
    # A head may be wider than the data's classes.
    confidence, chosen = rows[:, : len(classes)].double().softmax(1).max(1)
    return {
        "prediction": [classes[each] for each in chosen.tolist()],
        "confidence": confidence.round(decimals=4).tolist(),
    }
