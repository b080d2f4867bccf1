"""The mean squared error."""

from torch import nn

plain = nn.MSELoss
