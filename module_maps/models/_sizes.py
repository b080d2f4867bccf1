"""The sizes that a built-in model takes from the data."""

import math
from typing import Any

from trainer import BaseTrainer, DataError


def from_data(trainer: BaseTrainer, key: str, option: str | None = None) -> Any:
    spec = trainer.data_spec
    if not isinstance(spec, dict) or spec.get(key) is None:
        cure = f", or set model.{option}" if option else ""
        given = f" (it gives {', '.join(spec)})" if isinstance(spec, dict) and spec else ""
        raise DataError(
            f"the model needs the data's {key}, which this input doesn't give{given}. Name a model "
            f"that suits the data, or return {key} from the input's get_model_input_fun{cure}."
        )
    return spec[key]


def output_count(trainer: BaseTrainer) -> int:
    """One for each class, or for each number of a regression's target."""
    spec = trainer.data_spec
    if isinstance(spec, dict) and "num_classes" not in spec and "target_shape" in spec:
        return math.prod(spec["target_shape"])
    return from_data(trainer, "num_classes", "num_classes")


def image_shape(trainer: BaseTrainer) -> tuple[int, int, int]:
    shape = from_data(trainer, "input_shape")
    if len(shape) != 3:
        raise DataError(f"the model takes images of (channels, height, width), not {tuple(shape)}")
    return tuple(shape)
