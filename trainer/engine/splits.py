"""Asks the input stage for its splits, and holds a val split out of the training data."""

import copy
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from trainer.engine.order import Indices, SampleOrder
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.errors import DataError


@dataclass(frozen=True)
class OtherData:
    """Tells an input that a saved run is scoring data that it wasn't trained beside."""

    #: The input's options that were overridden.
    options: frozenset[str]


def is_stream(dataset: Any) -> bool:
    is_indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    return isinstance(dataset, IterableDataset) or not is_indexed


def is_plain_tensors(dataset: Any) -> bool:
    """Whether its samples are rows of `dataset.tensors` and nothing more."""
    return isinstance(dataset, TensorDataset) and all(
        getattr(type(dataset), name) is getattr(TensorDataset, name)
        for name in ("__getitem__", "__len__")
    )


def load_splits(get: Callable[[str], Any], val: bool | float | None, seed: int) -> dict[str, Any]:
    """The data sets by split. The val split is there only if the opts ask for one."""
    splits = {}
    for split in ("train", "val", "test") if val is True else ("train", "test"):
        dataset = load_split(get, split, seed)
        if dataset is None and split != "test":
            cure = "; give input.val a fraction to hold one out" if split == "val" else ""
            raise DataError(f"the input has no {split} split{cure}")
        if dataset is not None:
            splits[split] = dataset
    if isinstance(val, float):
        train, held_out = _hold_out(splits["train"], val, seed)
        splits |= {"train": checked(train, "train"), "val": checked(held_out, "val")}
    return splits


def load_split(get: Callable[[str], Any], split: str, seed: int) -> Any:
    seed_generators(derive_seed(seed, "dataset", split))
    try:
        dataset = get(split)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        is_relative = isinstance(error.filename, str) and not Path(error.filename).is_absolute()
        hint = f". {_on_relative_paths()}" if is_relative else ""
        raise DataError(f"can't read the {split} split: {error}{hint}") from error
    if not isinstance(dataset, DataLoader) and isinstance(dataset, Sized) and len(dataset) == 0:
        raise empty_input(split)
    return None if dataset is None else checked(dataset, split)


def empty_input(split: str) -> DataError:
    """Most often its data set has listed a folder that isn't there."""
    return DataError(f"the {split} split is empty. {_on_relative_paths()}")


def _on_relative_paths() -> str:
    return (
        f"A relative path among the input's options starts from the working directory, {Path.cwd()}"
        ", unless the option is annotated Path: then it starts from the opts file."
    )


def checked(dataset: Any, split: str) -> Any:
    if isinstance(dataset, DataLoader):
        raise DataError("get_input_dataset returned a DataLoader: return its data set")
    if is_stream(dataset) and not hasattr(dataset, "__iter__"):
        raise DataError(
            f"the {split} split is no data set: {type(dataset).__name__} needs __len__ and "
            "__getitem__, or __iter__"
        )
    if hasattr(dataset, "__next__") and not isinstance(dataset, IterableDataset):
        raise DataError(
            f"the {split} split is an iterator, which can be read only once: "
            "return an IterableDataset whose __iter__ makes it"
        )
    if isinstance(dataset, Sized) and len(dataset) == 0:
        raise DataError(f"the {split} split is empty")
    return dataset


def _hold_out(dataset: Any, fraction: float, seed: int) -> tuple[Any, Any]:
    if hasattr(dataset, "hold_out"):
        train, held_out = dataset.hold_out(fraction)
        return train, held_out
    if is_stream(dataset):
        raise DataError(
            "input.val: a fraction can't be held out of a stream. Give the data set a "
            'hold_out(fraction) method, or return a "val" split and set input.val to true.'
        )
    size = len(dataset)
    order = SampleOrder(size, derive_seed(seed, "hold out")).stretch(0, size)
    count = max(1, round(size * fraction))
    return _part(dataset, np.sort(order[count:])), _part(dataset, np.sort(order[:count]))


def _part(dataset: Any, indices: Indices) -> Any:
    if type(dataset) is Subset:  # Such as random_split gives.
        return _part(dataset.dataset, np.asarray(dataset.indices, dtype=np.int64)[indices])
    if not is_plain_tensors(dataset):
        return _Part(dataset, indices.tolist())
    part, rows = copy.copy(dataset), indices.tolist()
    for name, value in {**vars(dataset), "tensors": tuple(dataset.tensors)}.items():
        setattr(part, name, _rows_of(value, len(dataset), rows))
    return part


class _Part(Subset[Any]):
    """Shows its data set's attributes too, those with a row per sample cut down to its own."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("dataset", "indices", "fingerprint"):
            raise AttributeError(name)
        whole: Any = self.dataset
        return _rows_of(getattr(whole, name), len(whole), list(self.indices))


def _rows_of(value: Any, size: int, indices: list[int]) -> Any:
    if isinstance(value, Tensor | np.ndarray) and value.shape[:1] == (size,):
        return value[indices]
    if isinstance(value, list) and len(value) == size:
        return [value[index] for index in indices]
    if hasattr(value, "iloc") and len(value) == size:  # A pandas table or column.
        return value.iloc[indices]
    if type(value) is tuple and all(isinstance(each, Tensor | np.ndarray) for each in value):
        return tuple(_rows_of(each, size, indices) for each in value)
    return value
