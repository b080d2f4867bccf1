"""The mean absolute error."""

from torch import nn

plain = nn.L1Loss
