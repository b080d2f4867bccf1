"""A classifier with one hidden layer."""

import math

from torch import nn

from trainer import BaseTrainer


def init_model(self: BaseTrainer, *, width: int = 64) -> nn.Module:
    """Any `nn.Module`. The parameters after the `*` are this module's options."""
    inputs, classes = math.prod(self.data_spec["input_shape"]), self.data_spec["num_classes"]
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, classes)
    )
