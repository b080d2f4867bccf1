"""Cross-entropy of scores against labels or probabilities."""

from torch import nn

plain = nn.CrossEntropyLoss
