"""Pads sequences of different lengths, at their ends, to the longest in the batch.

Inputs are padded with `value`, and masks with 0. Targets, which are the last item of a tuple or
the key label(s) or target(s) of a dict, are padded with `target_value`: by default -100, which
cross-entropy leaves out. Targets that aren't whole numbers have no default.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from module_maps._labels import NO_TARGET
from trainer import DataError

_TARGET_KEYS = ("label", "labels", "target", "targets")


def padding(samples: Sequence[Any], *, value: float = 0, target_value: float | None = None) -> Any:
    def fill_for(key: Any, otherwise: float | None) -> float | None:
        if key in _TARGET_KEYS:
            return target_value
        return 0 if str(key).endswith(("mask", "token_type_ids")) else otherwise

    def collate(column: Sequence[Any], fill: float | None, is_sample: bool = False) -> Any:
        first = column[0]
        if isinstance(first, Mapping):
            return {k: collate([each[k] for each in column], fill_for(k, fill)) for k in first}
        if _is_sequence(first, is_sample):
            return _padded(column, fill)
        if not isinstance(first, tuple | list):
            return default_collate(list(column))
        fills = [fill] * len(first)
        if is_sample and len(first) > 1:
            fills[-1] = target_value
        fields = zip(zip(*column, strict=True), fills, strict=True)
        collated = [collate(*field) for field in fields]
        return type(first)(*collated) if hasattr(first, "_fields") else collated

    return collate(samples, value, is_sample=True)


def _is_sequence(value: Any, is_sample: bool) -> bool:
    """A whole sample that is a list of lists is its fields; a field that is one is its rows."""
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim > 0
    return isinstance(value, list) and all(
        isinstance(each, int | float | np.number) or (isinstance(each, list) and not is_sample)
        for each in value
    )


def _padded(column: Sequence[Any], fill: float | None) -> Tensor:
    tensors = [torch.as_tensor(each) for each in column]
    filled = [each for each in tensors if len(each)] or tensors[:1]  # torch takes [] for floats.
    rows = {tuple(each.shape[1:]) for each in filled}
    if len(rows) > 1:
        raise DataError(f"padding pads only the first dimension; the rest are {sorted(rows)[:4]}")
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in filled))
    if dtype == torch.bool:
        fill = 0
    elif fill is None:
        if dtype.is_floating_point and len(set(map(len, tensors))) > 1:
            raise DataError(
                "padding: no built-in loss leaves out the padding of targets that aren't whole "
                "numbers. Set target_value, and mask it in your loss."
            )
        fill = NO_TARGET
    if dtype == torch.uint8 and fill < 0:
        dtype = torch.int64
    tensors = [each.to(dtype).reshape(len(each), *filled[0].shape[1:]) for each in tensors]
    return pad_sequence(tensors, batch_first=True, padding_value=fill)
