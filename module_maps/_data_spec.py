"""What the built-ins read of `data_spec`, which a user's input may make any plain data."""

from typing import Any

import torch
from torch import Tensor

from trainer import BaseTrainer


def spec_of(trainer: BaseTrainer) -> dict[str, Any]:
    return trainer.data_spec if isinstance(trainer.data_spec, dict) else {}


def unscaled(values: Tensor, spec: dict[str, Any]) -> Tensor:
    """Undoes the standardising that `output_scaling` tells of, as `load_run`'s model does."""
    if not (scaling := spec.get("output_scaling")):
        return values
    return (
        values.to(getattr(torch, scaling.get("dtype", "float32"))) * scaling["scale"]
        + scaling["mean"]
    )
