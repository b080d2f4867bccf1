"""The squared error up to `delta`, and the absolute error beyond it."""

from torch import nn

plain = nn.HuberLoss
