"""Turns a model's scores into what a person wants to read."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from trainer.errors import DataError


def unscaled(values: Tensor, data_spec: Any) -> Tensor:
    """Undoes the standardising that the data_spec's `output_scaling` tells of, if any."""
    if not (scaling := _scaling(data_spec)):
        return values
    dtype = getattr(torch, scaling.get("dtype", "float32"))
    return values.to(dtype) * scaling["scale"] + scaling["mean"]


def in_target_units(model: nn.Module, data_spec: Any) -> nn.Module:
    """Has a model that learnt a standardised target give the target itself."""
    if _scaling(data_spec):
        model.register_forward_hook(functools.partial(_unscaled_output, data_spec))
    return model


def _scaling(data_spec: Any) -> Any:
    return data_spec.get("output_scaling") if isinstance(data_spec, dict) else None


def _unscaled_output(data_spec: Any, _: Any, __: Any, output: Any) -> Tensor:
    return unscaled(getattr(output, "logits", output), data_spec)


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
