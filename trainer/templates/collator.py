"""Stacks samples of (input, label) into a batch."""

from collections.abc import Sequence
from typing import Any

import torch


def collate(samples: Sequence[Any]) -> Any:
    inputs, labels = zip(*samples, strict=True)
    return torch.stack(inputs), torch.tensor(labels)
