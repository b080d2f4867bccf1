"""A small convolutional network: for each of `channels`, a convolution, BatchNorm and pooling."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from module_maps.models._creatable import Creatable
from module_maps.models._sizes import image_shape, output_count
from trainer import BaseTrainer, DataError


class ConvNet(Creatable):
    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: Sequence[int] = (32, 64),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        depth, height, width = input_shape
        self.features = nn.Sequential()
        for wider in channels:
            convolution = nn.Conv2d(depth, wider, 3, padding=1, bias=False)
            # ReLU after pooling gives the same numbers as before it, for a quarter of the work.
            self.features.extend([convolution, nn.BatchNorm2d(wider), nn.MaxPool2d(2), nn.ReLU()])
            depth, height, width = wider, height // 2, width // 2
        if not (height and width):
            raise DataError(f"images of {tuple(input_shape)} can't be halved {len(channels)} times")
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(depth * height * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.features(images).flatten(1)))


def init_model(
    self: BaseTrainer,
    *,
    channels: tuple[PositiveInt, ...] = (32, 64),
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    num_classes: PositiveInt | None = None,
) -> nn.Module:
    return ConvNet(image_shape(self), num_classes or output_count(self), channels, dropout)
