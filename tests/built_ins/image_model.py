"""In a file of its own, since each start of a run imports it again."""

import torch
from torch import nn


class Block(nn.Module):
    branch_ends = ("convolution",)

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        return x + self.convolution(x.tanh())


class Images(nn.Module):
    """Has something for each image algorithm, and nothing that depends on the batch."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), Block(), Block(), nn.GroupNorm(2, 8)
        )
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.head = nn.Linear(8, 3)

    def forward(self, images):
        return self.scale * self.head(self.layers(images).tanh().mean((2, 3)))
