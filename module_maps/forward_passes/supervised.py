"""Any loss of (prediction, target), on batches of (input, target).

The loss must be a mean. For cross-entropy and NLL, class weights and ignored labels are taken
into the weight of the batch. A loss of your own may return a dict of `loss` and `weight`. One
that couples samples sets `whole_batch = True`, in its class or its file, and gets the global batch.
With `output_scaling` in the data_spec, the targets are standardised, and meters get them unscaled.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from module_maps._data_spec import spec_of
from module_maps._labels import NO_TARGET, ignoring
from module_maps._named_model import named_model
from module_maps.forward_passes._own_loss import LossWatch
from module_maps.forward_passes._pairs import (
    as_prediction,
    caller,
    class_loss,
    class_scores,
    labels_in_data,
    split_pair,
)
from trainer import BaseTrainer, Component, DataError, OptsError, reference, unscaled

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, functional.cross_entropy, functional.nll_loss)
#: torch's other losses compare a prediction with a target of its own shape.
_INDEX_LOSSES = (
    nn.MultiMarginLoss,
    nn.MultiLabelMarginLoss,
    functional.multi_margin_loss,
    functional.multilabel_margin_loss,
)
#: What a yes-or-no loss takes, which meters can't tell from its shape.
_PREDICTION_KINDS: dict[Any, str] = {
    nn.BCEWithLogitsLoss: "logits",
    nn.MultiLabelSoftMarginLoss: "logits",
    functional.binary_cross_entropy_with_logits: "logits",
    functional.multilabel_soft_margin_loss: "logits",
    nn.BCELoss: "probabilities",
    functional.binary_cross_entropy: "probabilities",
}


def gen_forward_pass_builder_fun(
    self: BaseTrainer,
    model: nn.Module,
    is_train: bool,
    *,
    loss: Component = reference("loss", "torch.nn:MSELoss"),
) -> Callable[[Any], dict[str, Any]]:
    criterion = _on_device(loss.build(), self)
    _check_takes_a_pair(criterion)
    settings = getattr(criterion, "keywords", {})

    def setting(name: str, default: Any) -> Any:
        return settings.get(name, getattr(criterion, name, default))

    reduction = setting("reduction", "mean")
    if reduction not in ("mean", "batchmean"):
        raise OptsError(f"supervised needs a loss that is a mean, not reduction={reduction!r}")
    is_over_classes = loss.target in _CLASS_LOSSES or isinstance(criterion, _CLASS_LOSSES[:2])
    is_coupled = bool(loss.declared("whole_batch"))
    is_torchs = loss.target.__module__.startswith("torch.nn.")
    is_elementwise = is_torchs and loss.target not in _INDEX_LOSSES
    weights, ignored = setting("weight", None), setting("ignore_index", NO_TARGET)
    labels, spec = labels_in_data(self, "num_classes"), spec_of(self)
    known_as = loss.target, *type(criterion).__mro__
    kind = next((kind for each, kind in _PREDICTION_KINDS.items() if each in known_as), None)
    # With a model of the user's own, their loss may want all that the model returns.
    call, wants_logits = caller(model), named_model(self) is not None

    def forward(batch: Any) -> dict[str, Any]:
        inputs, target = split_pair(batch)
        prediction = as_prediction(call(inputs)) if wants_logits else call(inputs)
        if is_over_classes and not is_coupled:
            scores = class_scores(self, prediction, target)
            return class_loss(criterion, scores, target, weights, ignored, labels)
        outputs: dict[str, Any] = {"prediction_kind": kind} if kind else {}
        if is_elementwise:
            prediction = as_prediction(prediction)
            if target.shape[:1] == (1,) != prediction.shape[:1]:
                prediction = prediction.unsqueeze(0)  # The model squeezed a batch of one away.
            target = _shaped_like(prediction, target)
            outputs["weight"] = len(target) if reduction == "batchmean" else target.numel()
        pair = prediction, target
        if is_coupled:
            pair = self.gather(as_prediction(prediction)), self.gather(target)
        watch = LossWatch(*pair)
        with nullcontext() if is_torchs else watch:
            value = criterion(*pair)
        if len(watch.weights) == 1 and not is_coupled:
            outputs["weight"] = watch.weights[0]
        outputs |= ignoring(watch.ignored)
        outputs |= value if isinstance(value, Mapping) else {"loss": value}
        if "output_scaling" in spec:
            prediction = unscaled(as_prediction(prediction), spec)
            target = unscaled(target, spec)
        return {"prediction": prediction, "target": target, **outputs}

    return forward


def _check_takes_a_pair(criterion: Any) -> None:
    if isinstance(criterion, nn.Module):
        try:
            inspect.signature(criterion.forward).bind("prediction", "target")
        except TypeError as error:
            raise OptsError(
                f"supervised calls loss(prediction, target), which {type(criterion).__name__} "
                f"doesn't take: {error}"
            ) from None


def _on_device(criterion: Any, trainer: BaseTrainer) -> Any:
    if isinstance(criterion, functools.partial):
        moved = {
            k: v.to(trainer.device) for k, v in criterion.keywords.items() if isinstance(v, Tensor)
        }
        return functools.partial(criterion, **moved)
    if isinstance(criterion, nn.Module):
        if any(parameter.requires_grad for parameter in criterion.parameters()):
            raise OptsError("a loss's own parameters would never be trained: put them in the model")
        return criterion.to(trainer.device)
    return criterion


def _shaped_like(prediction: Tensor, target: Tensor) -> Tensor:
    """torch would broadcast (N, 1) against (N,) to (N, N), and train on nonsense."""
    if target.shape != prediction.shape:
        if target.squeeze().shape != prediction.squeeze().shape:
            raise DataError(
                f"the model predicts shape {tuple(prediction.shape)}, but the targets have "
                f"shape {tuple(target.shape)}"
            )
        target = target.reshape(prediction.shape)
    return target.to(torch.promote_types(prediction.dtype, torch.float32))
