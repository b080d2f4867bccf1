"""What a model must know of the training data, as plain data."""

import json
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset

from trainer.engine.splits import is_plain_tensors, is_stream
from trainer.errors import DataError


def describe_dataset(dataset: Any, may_load_sample: bool = False) -> dict[str, Any]:
    """`input_shape`, and `num_classes` or `target_shape`, as far as (x, y) samples show them."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    targets = getattr(dataset, "targets", None)
    if is_plain_tensors(dataset):
        sample, targets = dataset[0], dataset.tensors[-1]
    elif may_load_sample and not is_stream(dataset):
        sample = dataset[0]
    else:
        return {}
    if not (isinstance(sample, tuple | list) and len(sample) == 2 and hasattr(sample[0], "shape")):
        return {}
    spec: dict[str, Any] = {"input_shape": list(sample[0].shape)}
    try:
        target = torch.as_tensor(sample[1])
    except (TypeError, ValueError, RuntimeError):
        return spec
    if target.is_floating_point():
        spec["target_shape"] = list(target.shape)
    elif isinstance(classes := getattr(dataset, "classes", None), list | tuple):
        spec |= {"num_classes": len(classes), "classes": list(map(str, classes))}
    elif isinstance(targets, Tensor | list) or hasattr(targets, "max"):
        spec["num_classes"] = int(torch.as_tensor(targets).max()) + 1
    return spec


def as_plain_data(value: Any, origin: str) -> Any:
    """`value` as JSON holds it, so that it is the same before and after it is saved."""

    def convert(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        if hasattr(item, "__fspath__"):
            return str(item)
        raise TypeError(f"a {type(item).__name__}")

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError) as error:
        raise DataError(f"{origin} must return plain data that JSON can hold: {error}") from None
