"""The sizes that a built-in model takes from the data."""

import math
from typing import Any

from module_maps._data_spec import spec_of
from trainer import BaseTrainer, DataError


def from_data(trainer: BaseTrainer, key: str, option: str | None = None) -> Any:
    spec = spec_of(trainer)
    if spec.get(key) is None:
        cure = f", or set model.{option}" if option else ""
        given = f" (it gives {', '.join(spec)})" if spec else ""
        raise DataError(
            f"the model needs the data's {key}, which this input doesn't give{given}. Name a model "
            f"that suits the data, or return {key} from the input's get_model_input_fun{cure}."
        )
    return spec[key]


def output_count(trainer: BaseTrainer) -> int:
    """One for each class, or for each number of a regression's target."""
    spec = spec_of(trainer)
    if "num_classes" not in spec and "target_shape" in spec:
        return math.prod(spec["target_shape"])
    return from_data(trainer, "num_classes", "num_classes")


def image_shape(trainer: BaseTrainer) -> tuple[int, int, int]:
    shape = from_data(trainer, "input_shape")
    if len(shape) != 3:
        raise DataError(f"the model takes images of (channels, height, width), not {tuple(shape)}")
    return tuple(shape)
