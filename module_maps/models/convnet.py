"""A small convolutional network: for each of `channels`, a convolution, BatchNorm and pooling.

`stem` is the channels of a first, strided convolution, which halves the image cheaply. Only the
first `pooled` of the others pool; by default, all.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt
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
        stem: int | None = None,
        pooled: int | None = None,
    ) -> None:
        super().__init__()
        depth, height, width = input_shape
        self.features = nn.Sequential()
        pools = [pooled is None or position < pooled for position in range(len(channels))]
        if stem:
            convolution = nn.Conv2d(depth, stem, 4, stride=2, padding=1, bias=False)
            self.features.extend([convolution, nn.BatchNorm2d(stem), nn.ReLU()])
        for before, wider, is_pooled in zip(
            [stem or depth, *channels], channels, pools, strict=False
        ):
            convolution = nn.Conv2d(before, wider, 3, padding=1, bias=False)
            # ReLU after pooling gives the same numbers as before it, for a quarter of the work.
            pool = [nn.MaxPool2d(2)] if is_pooled else []
            self.features.extend([convolution, nn.BatchNorm2d(wider), *pool, nn.ReLU()])
        halvings = sum(pools) + bool(stem)
        depth, height, width = [stem or depth, *channels][-1], height >> halvings, width >> halvings
        if not (height and width):
            raise DataError(f"images of {tuple(input_shape)} can't be halved {halvings} times")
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
    stem: PositiveInt | None = None,
    pooled: NonNegativeInt | None = None,
) -> nn.Module:
    shape, classes = image_shape(self), num_classes or output_count(self)
    return ConvNet(shape, classes, channels, dropout, stem, pooled)
