"""From samples to a batch on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import default_collate

from trainer.engine.order import Indices
from trainer.engine.seeding import SampleRandom, derive_seed, seed_generators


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
        self._transform = builder.transform if isinstance(builder, BatchTransform) else None
        is_default = builder is None or self._transform is not None
        self.collate: Callable[[list[Any]], Any] = default_collate if is_default else builder

    def assemble(self, samples: list[Any], key: int, indices: Indices) -> Any:
        if self.collate is not default_collate:
            seed_generators(derive_seed(key, "collate", int(indices[0])))
        return self.collate(samples)

    def finish(self, batch: Any, key: int, indices: Indices) -> Any:
        if self.device.type != "cpu":
            batch = pytree.tree_map(self._moved, batch)
        if self._transform is None:
            return batch
        return self._transform(batch, SampleRandom(key, indices, self.device))

    def _moved(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self.device, non_blocking=True)
        return value.to(self.device) if hasattr(value, "to") else value
