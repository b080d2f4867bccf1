"""Blurs before each max-pooling and strided convolution subsamples (Zhang 2019).

A convolution on the image itself is left alone. The filter is [1, 2, 1] each way; shapes and
parameters stay as they were.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from module_maps.algorithms._branches import After
from trainer import Algorithm, AlgorithmHparams, BaseTrainer

_MOST_IMAGE_CHANNELS = 4


@dataclass
class BlurPoolHparams(AlgorithmHparams):
    pooling: bool = True
    convolutions: bool = True

    def initialize_object(self) -> Algorithm:
        return BlurPool(self)


class BlurPool(Algorithm):
    order = 0

    def on_model(self, trainer: BaseTrainer, model: nn.Module) -> None:
        strided = [m for m in model.modules() if getattr(m, "stride", 1) not in (1, (1, 1))]
        pools = [m for m in strided if self.options.pooling and _is_plain_pooling(m)]
        convolutions = [
            m
            for m in strided
            if self.options.convolutions
            and isinstance(m, nn.Conv2d)
            and m.in_channels > _MOST_IMAGE_CHANNELS
        ]
        if not (pools or convolutions):
            raise self.refusal("the model has no nn.MaxPool2d or inner nn.Conv2d with a stride")
        for pool in pools:
            pool.register_forward_hook(After(functools.partial(blur, stride=pool.stride)))
            pool.stride = 1  # type: ignore[assignment]
        for convolution in convolutions:
            convolution.register_forward_pre_hook(_BlurInput())


class _BlurInput:
    supports_channels_last = True

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (blur(inputs[0], 1),)


def blur(images: Tensor, stride: Any) -> Tensor:
    channels, mode = images.shape[1], "reflect" if min(images.shape[2:]) > 1 else "replicate"
    weights = _filter(channels, images.dtype, images.device)
    return functional.conv2d(
        functional.pad(images, [1] * 4, mode), weights, None, stride, groups=channels
    )


@functools.cache
@torch.inference_mode(False)
def _filter(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    taps = torch.tensor([0.25, 0.5, 0.25], dtype=dtype, device=device)
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)


def _is_plain_pooling(module: nn.Module) -> bool:
    return isinstance(module, nn.MaxPool2d) and not (module.ceil_mode or module.return_indices)
