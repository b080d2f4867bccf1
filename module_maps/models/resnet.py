"""A residual network (He et al. 2015), with the stride on the 3x3 convolution.

The `small` stem is one 3x3 convolution, and the `imagenet` stem shrinks the image four times;
`auto` takes the small one for images of up to 64 pixels. `zero_residuals` starts each block as
the identity (Goyal et al. 2017). Parameters are named as torchvision names them.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from module_maps.models._creatable import Creatable
from module_maps.models._sizes import image_shape, output_count
from trainer import BaseTrainer, DataError, OptsError


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return convolution


class ResidualBlock(nn.Module):
    supports_channels_last = True

    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, is_zeroed: bool
    ) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            layers = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self._depth = len(layers)
        for number, layer in enumerate(layers, 1):
            self.add_module(f"conv{number}", _convolution(*layer))
            self.add_module(f"bn{number}", norm := nn.BatchNorm2d(layer[1]))
        if is_zeroed:
            nn.init.zeros_(norm.weight)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or inputs != self.outputs:
            projection = _convolution(inputs, self.outputs, 1, stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(self.outputs))

    def residual(self, x: Tensor) -> Tensor:
        for number in range(1, self._depth + 1):
            x = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(x))
            x = x.relu_() if number < self._depth else x
        return x

    def forward(self, x: Tensor) -> Tensor:
        return (self.residual(x) + self.downsample(x)).relu_()


class ResNet(Creatable):
    supports_channels_last = True

    def __init__(
        self,
        num_classes: int = 1000,
        in_channels: int = 3,
        blocks: Sequence[int] = (2, 2, 2, 2),
        bottleneck: bool = False,
        width: int = 64,
        stem: str = "imagenet",
        zero_residuals: bool = True,
    ) -> None:
        super().__init__()
        if stem not in ("small", "imagenet"):
            raise OptsError(f"resnet: the stem is 'small' or 'imagenet', not {stem!r}")
        is_small = stem == "small"
        self.conv1 = _convolution(in_channels, width, *((3, 1) if is_small else (7, 2)))
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.Identity() if is_small else nn.MaxPool2d(3, 2, 1)
        self._stages, depth = len(blocks), width
        for stage, count in enumerate(blocks):
            self.add_module(f"layer{stage + 1}", layer := nn.Sequential())
            for position in range(count):
                stride = 2 if stage and not position else 1
                block = ResidualBlock(depth, width << stage, stride, bottleneck, zero_residuals)
                layer.append(block)
                depth = block.outputs
        self._total_stride = 2 ** (len(blocks) - 1) * (1 if is_small else 4)
        self.fc = nn.Linear(depth, num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)

    def forward(self, images: Tensor) -> Tensor:
        if self.bn1.training and len(images) == 1 and max(images.shape[2:]) <= self._total_stride:
            raise DataError(
                "resnet shrinks these images to one pixel, so BatchNorm can't train on a batch of "
                "one sample. Choose other batch sizes, or set epoch_iter.drop_last=true."
            )
        x = self.maxpool(self.bn1(self.conv1(images)).relu_())
        for stage in range(self._stages):
            x = getattr(self, f"layer{stage + 1}")(x)
        return self.fc(x.mean((2, 3)))


def init_model(
    self: BaseTrainer,
    *,
    blocks: tuple[PositiveInt, ...] = (2, 2, 2, 2),
    bottleneck: bool = False,
    width: PositiveInt = 64,
    stem: Literal["auto", "small", "imagenet"] = "auto",
    zero_residuals: bool = True,
    num_classes: PositiveInt | None = None,
) -> nn.Module:
    channels, *sides = image_shape(self)
    if stem == "auto":
        stem = "small" if max(sides) <= 64 else "imagenet"
    classes = num_classes or output_count(self)
    return ResNet(classes, channels, blocks, bottleneck, width, stem, zero_residuals)
