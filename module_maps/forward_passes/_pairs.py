"""What the forward passes over (input, target) batches have in common."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from module_maps._data_spec import spec_of
from module_maps._labels import NO_TARGET, ignoring, total_weight
from module_maps._transformers import is_from_transformers
from trainer import BaseTrainer, DataError, TrainingError


def split_pair(batch: Any) -> tuple[Any, Tensor]:
    if not (isinstance(batch, list | tuple) and len(batch) == 2 and isinstance(batch[1], Tensor)):
        got = f"a {type(batch).__name__}"
        if isinstance(batch, list | tuple | Mapping):
            items = [item if isinstance(item, str) else type(item).__name__ for item in batch]
            got += f" of {', '.join(items[:6])}"
        raise DataError(f"this forward pass takes batches of (input, target tensor); got {got}")
    return batch[0], batch[1]


def labels_in_data(trainer: BaseTrainer, key: str) -> int:
    """How many labels the data says it has. A GPU can't report a bad label, so this is checked."""
    return spec_of(trainer).get(key) or 0


def caller(model: Any) -> Callable[[Any], Any]:
    """The function from a batch's inputs to what the model returns."""
    if not is_from_transformers(model):
        return model

    # A cache of keys and values is of no use here, and recomputing a block would add to it.
    configs = model.config, model.config.get_text_config()
    has_cache = any(getattr(each, "use_cache", False) for each in configs)
    options = {"use_cache": False} if has_cache else {}

    def call(inputs: Any) -> Any:
        if isinstance(inputs, Mapping):
            return model(**{**options, **inputs})
        if isinstance(inputs, Tensor) and inputs.is_floating_point():
            inputs = inputs.to(model.dtype)
        return model(inputs, **options)

    return call


def as_prediction(returned: Any) -> Tensor:
    if isinstance(logits := getattr(returned, "logits", None), Tensor):
        return logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not isinstance(returned, Tensor):
        raise TrainingError(
            f"this forward pass needs a model that returns one tensor, not a "
            f"{type(returned).__name__}. For other models, write a forward pass of your own."
        )
    return returned


def class_scores(trainer: BaseTrainer, returned: Any, target: Tensor) -> Tensor:
    """A language model's classes come last, and torch would take its positions for them."""
    scores = as_prediction(returned)
    has_positions = scores.ndim == 3 and scores.shape[:2] == target.shape
    if has_positions and labels_in_data(trainer, "vocab_size"):
        raise DataError("the model scores each token of a sequence: set forward=language_model")
    return scores


def class_loss(
    loss: Callable[..., Tensor],
    scores: Tensor,
    target: Tensor,
    class_weights: Tensor | None = None,
    ignored: int = NO_TARGET,
    known_labels: int = 0,
) -> dict[str, Any]:
    """A loss like cross-entropy, with its `weight`: torch takes its mean over the class weights."""
    classes = scores.shape[1] if scores.ndim > 1 else 0
    if class_weights is not None and len(class_weights) != classes:
        raise DataError(f"there are {len(class_weights)} class weights for {classes} classes")
    outputs: dict[str, Any] = {"prediction": scores, "prediction_kind": "class_scores"}
    # Probabilities. Over a single class they are a regression's targets, and the loss is always 0.
    if target.is_floating_point() and target.shape == scores.shape and classes > 1:
        mean, count = loss(scores, target), target.numel() // classes
        return {**outputs, "loss": mean, "weight": count, "target": target}
    wanted = (*scores.shape[:1], *scores.shape[2:])
    if target.is_floating_point() or not classes or target.numel() * classes != scores.numel():
        raise DataError(
            f"scores of shape {tuple(scores.shape)} need whole-number labels of shape {wanted}; "
            f"got {target.dtype} of shape {tuple(target.shape)}"
        )
    if known_labels > classes and known_labels - 1 != ignored:
        raise _beyond(known_labels - 1, classes)
    target = (target if target.shape == wanted else target.reshape(wanted)).long()
    try:
        mean = loss(scores, target)
    except (IndexError, RuntimeError):
        outside = target[(target != ignored) & ((target < 0) | (target >= classes))]
        if len(outside):
            raise _beyond(int(outside[0]), classes) from None
        raise
    weight = total_weight(target, class_weights, ignored)
    return {**outputs, "loss": mean, "weight": weight, "target": target, **ignoring(ignored)}


def _beyond(label: int, classes: int) -> DataError:
    return DataError(
        f"the data has the label {label}, but the model scores only {classes} classes, "
        f"0 to {classes - 1}"
    )
