"""Cross-entropy of one logit for each yes-or-no target."""

from torch import nn

plain = nn.BCEWithLogitsLoss
