"""Data that is nothing but tensors stays on the device, and a batch is one gather from each."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, default_collate

from trainer.engine.batches import BatchBuilder
from trainer.engine.fingerprint import extent
from trainer.engine.order import Indices
from trainer.engine.splits import is_plain_tensors
from trainer.speed.copying import version_of, with_strides

#: The data moves to a GPU only if it takes less than this share of the free memory there.
_GPU_SHARE = 0.2


class ResidentSource:
    def __init__(self, dataset: Any, rows: Indices | None, device: torch.device) -> None:
        self._dataset, self._rows, self._device = dataset, rows, device
        #: The tensors' versions, their copies, and themselves, so that no other gets their ids.
        self._on_gpu: tuple[Any, list[Tensor], Any] = (None, [], None)

    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        for indices in requests:
            tensors = self._tensors()
            rows = torch.from_numpy(indices if self._rows is None else self._rows[indices])
            yield [_gather(tensor, rows) for tensor in tensors]

    def _tensors(self) -> Iterable[Tensor]:
        """Looked up for each batch, since a hook may have replaced or changed them."""
        tensors = self._dataset.tensors
        if self._device.type != "cuda":
            return tensors
        versions = [(id(tensor), version_of(tensor)) for tensor in tensors]
        if versions != self._on_gpu[0]:
            size = sum(extent(tensor) * tensor.element_size() for tensor in tensors)
            fits = size < _GPU_SHARE * torch.cuda.mem_get_info(self._device)[0]
            copies = [with_strides(each, self._moved) if fits else each for each in tensors]
            self._on_gpu = versions, copies, tuple(tensors)
        return self._on_gpu[1]

    def _moved(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device)


def resident_source(dataset: Any, builder: BatchBuilder) -> ResidentSource | None:
    """None if loading or collating a sample runs any code of the user's."""
    rows = None
    while type(dataset) is Subset:
        indices = np.asarray(dataset.indices, dtype=np.int64) % len(dataset.dataset)  # type: ignore[arg-type]
        dataset, rows = dataset.dataset, indices if rows is None else indices[rows]
    if builder.collate is not default_collate or not is_plain_tensors(dataset):
        return None
    return ResidentSource(dataset, rows, builder.device)


def _gather(tensor: Tensor, rows: Tensor) -> Tensor:
    rows = rows if tensor.is_cpu else rows.to(tensor.device, non_blocking=True)
    # index_select is the faster, but would first copy a view of overlapping windows whole.
    return tensor.index_select(0, rows) if tensor.is_contiguous() else tensor[rows].contiguous()
