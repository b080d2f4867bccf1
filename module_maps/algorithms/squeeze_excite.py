"""Lets each channel be scaled by a gate that sees the whole image (Hu et al. 2018).

A gate follows each residual branch or, in a model with none, each BatchNorm2d or else Conv2d of
at least `min_channels`.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt
from torch import Tensor, nn

from module_maps.algorithms._branches import After, residual_blocks
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class SqueezeExciteHparams(AlgorithmHparams):
    reduction: PositiveInt = 16
    min_channels: PositiveInt = 4

    def initialize_object(self) -> Algorithm:
        return SqueezeExcite(self)


class Gate(nn.Module):
    supports_channels_last = True

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        hidden = max(4, channels // reduction)
        self.squeeze, self.excite = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, images: Tensor) -> Tensor:
        gates = self.excite(self.squeeze(images.mean((2, 3))).relu()).sigmoid()
        return images * gates[:, :, None, None]


class SqueezeExcite(Algorithm):
    order = 5

    def on_model(self, trainer: BaseTrainer, model: nn.Module) -> None:
        candidates: list[list[Any]] = [
            [end for block in residual_blocks(model) for end in block if _channels(end)],
            [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)],
            [each for each in model.modules() if isinstance(each, nn.Conv2d)],
        ]
        layers = [
            m
            for m in next(filter(None, candidates), [])
            if _channels(m) >= self.options.min_channels
        ]
        if not layers:
            raise self.refusal(
                f"the model has no nn.Conv2d of at least {self.options.min_channels} channels"
            )
        dtype = next(model.parameters()).dtype
        for layer in layers:
            gate = Gate(_channels(layer), self.options.reduction).to(dtype)
            layer.add_module("squeeze_excite", gate)
            layer.register_forward_hook(After(gate))


def _channels(layer: nn.Module) -> int:
    if isinstance(layer, nn.BatchNorm2d):
        return layer.num_features
    return layer.out_channels if isinstance(layer, nn.Conv2d) else 0
