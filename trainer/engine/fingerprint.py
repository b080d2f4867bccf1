"""A checksum of a data set, by which a resumed run notices that its data has changed."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sized
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from trainer.engine.splits import is_stream

#: Larger arrays, which are usually mapped from disk, are read in this many evenly spaced pieces.
_LARGEST_READ_WHOLE, _PIECES, _PIECE_BYTES = 1 << 30, 1024, 1 << 16
#: A sparse tensor of more elements, such as a graph's edges, is read by its entries.
_LARGEST_MADE_DENSE = 1 << 28
_DEEPEST = 6
_LONGEST_PATH = 4096


def fingerprint(dataset: Any) -> str:
    """Of its own `fingerprint()`, or else of its length and the arrays and lists that it holds.

    It loads no sample, since loading may be slow, random or counted.
    """
    digest = hashlib.sha256()
    for chunk in _contents(dataset, 0):
        digest.update(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk)
    return digest.hexdigest()


def extent(tensor: Tensor) -> int:
    """How many elements of its storage a tensor spans, from its first to its last."""
    spans = ((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return 1 + sum(spans) if tensor.numel() else 0


def _contents(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield from _tensor_contents(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}"
        yield from _sampled(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    elif isinstance(value, PurePath) or _is_absolute_path(value):
        yield f"{os.path.basename(value)},"  # The folder may move.
    elif isinstance(value, str | bytes | int | float | np.generic):
        yield f"{value!s},"
    elif depth > _DEEPEST:
        return
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, depth + 1)
    elif isinstance(value, np.ndarray):
        yield from _contents(value.tolist(), depth)
    elif hasattr(type(value), "to_numpy"):  # A pandas table or column.
        yield from _contents(value.to_numpy(), depth)
    elif callable(getattr(value, "fingerprint", None)):
        yield str(value.fingerprint())
    elif depth == 0 or isinstance(value, Dataset):
        size = len(value) if isinstance(value, Sized) and not is_stream(value) else None
        yield f"{size}{getattr(value, '_fingerprint', '')}"
        for item in getattr(value, "__dict__", {}).values():
            if _is_data(item, size):
                yield from _contents(item, depth + 1)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _contents(
            [getattr(value, f.name, None) for f in dataclasses.fields(value)], depth
        )
    elif isinstance(value, SimpleNamespace):
        yield from _contents(vars(value), depth)


def _is_absolute_path(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_PATH and os.path.isabs(value)


def _is_data(item: Any, size: int | None) -> bool:
    """Not a lone number or name, which may be a process id or the path of a folder that moved."""
    if isinstance(item, list | tuple):
        is_per_sample = size is None or len(item) == size
        return is_per_sample or all(isinstance(each, Tensor | Dataset) for each in item)
    if isinstance(item, dict):
        return len(item) in (0, size) or any(_is_data(each, size) for each in item.values())
    if isinstance(item, str | bytes):
        return len(item) > _LONGEST_PATH
    return isinstance(item, Tensor | np.ndarray | Dataset) or hasattr(type(item), "to_numpy")


def _tensor_contents(tensor: Tensor) -> Iterator[Any]:
    yield f"{tensor.dtype}{tuple(tensor.shape)}"
    if tensor.layout != torch.strided and tensor.numel() > _LARGEST_MADE_DENSE:
        entries = tensor.detach().to_sparse_coo().coalesce()
        yield from _contents([entries.indices(), entries.values()], 0)
        return
    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
    if tensor.numel() == 0 or tensor.is_meta:
        return
    if extent(tensor) < tensor.numel():  # Overlapping windows: read what they lie on, once.
        yield str(tensor.stride())
        tensor = tensor.as_strided((extent(tensor),), (1,))
    # Not by reshape, which leaves a lone element its stride, and then it has no view as bytes.
    flat = tensor.cpu().contiguous().as_strided((tensor.numel(),), (1,))
    yield from _sampled(flat.view(torch.uint8).numpy())


def _sampled(data: np.ndarray) -> Iterator[Any]:
    if len(data) <= _LARGEST_READ_WHOLE:
        yield data
        return
    for start in np.linspace(0, len(data) - _PIECE_BYTES, _PIECES, dtype=np.int64):
        yield data[start : start + _PIECE_BYTES]
