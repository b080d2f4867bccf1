"""A multi-layer perceptron with ReLU, on flattened inputs."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from module_maps.models._creatable import Creatable
from module_maps.models._sizes import from_data, output_count
from trainer import BaseTrainer


class MLP(Creatable):
    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int] = (256, 128), dropout: float = 0.0
    ) -> None:
        super().__init__()
        widths, self.layers = [inputs, *hidden], nn.Sequential()
        for before, after in itertools.pairwise(widths):
            self.layers.extend([nn.Linear(before, after), nn.ReLU()])
            self.layers.extend([nn.Dropout(dropout)] if dropout else [])
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.reshape(inputs.shape[0], -1).to(self.head.weight.dtype)  # numpy has doubles.
        return self.head(self.layers(flat))


def init_model(
    self: BaseTrainer,
    *,
    hidden: tuple[PositiveInt, ...] = (256, 128),
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    num_classes: PositiveInt | None = None,
) -> nn.Module:
    inputs = math.prod(from_data(self, "input_shape"))
    return MLP(inputs, num_classes or output_count(self), hidden, dropout)
