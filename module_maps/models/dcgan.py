"""A DCGAN (Radford et al. 2016) for images in [0, 1], with a training step of its own.

It goes with the forward pass `adversarial`. The images' sides must be multiples of 4. The
parameter update is called twice a step, once for each network.
"""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from module_maps.models._creatable import Creatable
from module_maps.models._sizes import image_shape
from trainer import BaseTrainer, DataError, OptsError


class DCGAN(Creatable):
    def __init__(self, input_shape: Sequence[int], latent: int = 64, width: int = 32) -> None:
        super().__init__()
        channels, *sides = input_shape
        if any(side % 4 for side in sides):
            raise DataError(f"dcgan needs images whose sides are multiples of 4, not {sides}")
        self.latent, smallest = latent, torch.Size((2 * width, *(side // 4 for side in sides)))
        self.generator = nn.Sequential(
            nn.Linear(latent, smallest.numel(), bias=False),
            nn.Unflatten(1, smallest),
            nn.BatchNorm2d(2 * width),
            nn.ReLU(),
            nn.ConvTranspose2d(2 * width, width, 4, 2, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
            nn.Sigmoid(),
        )
        self.discriminator = nn.Sequential(
            nn.Conv2d(channels, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False),
            nn.BatchNorm2d(2 * width),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(smallest.numel(), 1),
        )
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, *inputs: Any) -> Tensor:
        raise OptsError("dcgan is two networks, not one function: set forward=adversarial")

    def generate(self, count: int) -> Tensor:
        device = next(self.parameters()).device
        return self.generator(torch.randn(count, self.latent, device=device))


def init_model(
    self: BaseTrainer, *, latent: PositiveInt = 64, width: PositiveInt = 32
) -> nn.Module:
    return DCGAN(image_shape(self), latent, width)


def run_training_net(self: BaseTrainer, batches: list[Any]) -> None:
    """The discriminator's turn, then the generator's against the updated discriminator."""
    model: Any = self.model

    def generator_loss(batch: Any) -> Tensor:
        count = len(batch[0] if isinstance(batch, list | tuple) else batch)
        return functional.softplus(-model.discriminator(model.generate(count))).mean()

    self.compute_gradients(batches, parameters=model.discriminator.parameters())
    self.update_parameters()  # Only what has a gradient moves.
    self.compute_gradients(
        batches, generator_loss, parameters=model.generator.parameters(), name="generator_loss"
    )
    self.update_parameters()
