"""From samples to a batch on the device."""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

from trainer.engine.order import Indices
from trainer.engine.seeding import SampleRandom, derive_seed, seed_generators
from trainer.errors import DataError


@dataclass(frozen=True)
class BatchTransform:
    """A batch builder: torch's collation, then `transform(batch, random)` on the device.

    Working on whole batches is much faster than on samples, and lets the data stay resident.
    """

    transform: Callable[[Any, SampleRandom], Any]


class BatchBuilder:
    """What `gen_input_builder_fun` returned, split where a loader worker hands over."""

    def __init__(self, builder: Any, device: torch.device) -> None:
        self.device = device
        self.transform = builder.transform if isinstance(builder, BatchTransform) else None
        is_default = builder is None or self.transform is not None
        self.collate: Callable[[list[Any]], Any] = default_collate if is_default else builder

    def assemble(self, samples: list[Any], key: int, indices: Indices) -> Any:
        if self.collate is not default_collate:
            seed_generators(derive_seed(key, "collate", int(indices[0])))
            return self.collate(samples)
        try:
            return default_collate(samples)
        except (RuntimeError, TypeError, KeyError) as error:
            raise DataError(
                f"the samples can't be stacked into a batch ({type(error).__name__}: {error}). "
                "Pad or convert them in gen_input_builder_fun, or in the input's `collate`."
            ) from None

    def finish(self, batch: Any, key: int, indices: Indices) -> Any:
        if self.device.type != "cpu":
            batch = _moved(batch, self.device)
        if self.transform is None:
            return batch
        # For a transform that draws from the global generators instead of the one it is given.
        seed_generators(derive_seed(key, "transform", int(indices[0])), self.device)
        return self.transform(batch, SampleRandom(key, indices, self.device))


def _moved(batch: Any, device: torch.device) -> Any:
    def move(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device, non_blocking=True)
        if hasattr(value, "to"):
            return value.to(device)
        if is_dataclass(value) and not isinstance(value, type):
            value = copy.copy(value)
            for field in fields(value):  # As a frozen one's own __init__ sets them.
                object.__setattr__(value, field.name, _moved(getattr(value, field.name), device))
        elif isinstance(value, MutableMapping):  # A subclass, which pytree doesn't enter.
            value = copy.copy(value)
            value.update(_moved(dict(value), device))
        return value

    # What has `to` knows best: a PackedSequence is a tuple, part of which must stay on the CPU.
    return pytree.tree_map(move, batch, is_leaf=lambda value: hasattr(value, "to"))
