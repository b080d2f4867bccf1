"""Classification or regression on batches of (input, target), whichever the data's target is.

Classes get cross-entropy. In a regression the model learns the standardised target by
`regression_loss`, and `prediction` is its output times the target's scale plus its mean, as the
data_spec's `output_scaling` gives them. So meters are in the target's own units, as are the
outputs of `load_run`'s model and of the export, and the loss is not.
"""

from collections.abc import Callable
from typing import Any, Literal

from torch import nn
from torch.nn import functional

from module_maps._data_spec import spec_of
from module_maps.forward_passes import classification
from module_maps.forward_passes._pairs import as_prediction, labels_in_data, split_pair
from trainer import BaseTrainer, DataError

default_meters = ["by_task"]

_LOSSES = {"mse": functional.mse_loss, "l1": functional.l1_loss, "huber": functional.huber_loss}


def gen_forward_pass_builder_fun(
    self: BaseTrainer,
    model: nn.Module,
    is_train: bool,
    *,
    regression_loss: Literal["mse", "l1", "huber"] = "mse",
) -> Callable[[Any], dict[str, Any]]:
    if labels_in_data(self, "num_classes"):
        return classification.gen_forward_pass_builder_fun(self, model, is_train)
    if "target_shape" not in spec_of(self):
        raise DataError(
            "tabular needs an input that gives num_classes or target_shape, as table does"
        )
    scaling = self.data_spec.get("output_scaling", {})
    mean, scale = scaling.get("mean", 0.0), scaling.get("scale", 1.0)
    loss: Any = _LOSSES[regression_loss]

    def forward(batch: Any) -> dict[str, Any]:
        inputs, target = split_pair(batch)
        output = as_prediction(model(inputs))
        if output.numel() != target.numel():
            raise DataError(
                f"this is a regression on targets of shape {tuple(target.shape)}, but the model "
                f"gives shape {tuple(output.shape)}"
            )
        output = output.reshape(target.shape).to(target.dtype)
        return {
            "loss": loss(output, (target - mean) / scale).float(),
            "prediction": output * scale + mean,
            "target": target,
        }

    return forward
