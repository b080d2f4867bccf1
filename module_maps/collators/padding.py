"""Pads sequences of different lengths to the longest in the batch.

Inputs are padded with `value`. Targets, which are the last item of a tuple or the key "labels" or
"target" of a dict, are padded with `target_value`, which cross-entropy leaves out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate


def padding(samples: Sequence[Any], *, value: float = 0, target_value: float = -100) -> Any:
    first = samples[0]
    if isinstance(first, Mapping):
        fills = {key: target_value if key in ("labels", "target") else value for key in first}
        return {key: _padded([each[key] for each in samples], fill) for key, fill in fills.items()}
    if isinstance(first, tuple | list) and not _is_sequence(first):
        *inputs, targets = zip(*samples, strict=True)
        last = _padded(targets, target_value if inputs else value)
        return [*(_padded(column, value) for column in inputs), last]
    return _padded(samples, value)


def _padded(column: Sequence[Any], fill: float) -> Any:
    if not _is_sequence(column[0]):
        return default_collate(list(column))
    return pad_sequence([torch.as_tensor(each) for each in column], True, fill)


def _is_sequence(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)
