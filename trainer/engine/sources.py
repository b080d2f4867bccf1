"""Loads micro-batches of a map-style data set, here or in worker processes."""

import multiprocessing
import signal
from collections.abc import Generator, Iterable
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from trainer.distributed.layout import STOP_SIGNALS
from trainer.engine.batches import BatchBuilder
from trainer.engine.order import Indices
from trainer.engine.seeding import derive_seed, seed_generators


class Source(Protocol):
    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        """A collated batch for each request, in order. `key` seeds the samples."""


class SampleSource:
    def __init__(self, dataset: Any, builder: BatchBuilder, num_workers: int = 0) -> None:
        self._dataset, self._builder, self._num_workers = dataset, builder, num_workers

    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        batches = _MicroBatches(self._dataset, self._builder, key)
        if not self._num_workers:
            yield from map(batches.__getitem__, requests)
            return
        # New workers for each epoch, so that they see what its first hook did to the data set.
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=requests,
            collate_fn=_unchanged,
            num_workers=self._num_workers,
            pin_memory=self._builder.device.type == "cuda",
            generator=torch.Generator(),
        )
        # The workers inherit the mask: a signal to the whole group must leave them at work.
        others = set(multiprocessing.active_children())
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            loaded: Any = iter(loader)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        workers = set(multiprocessing.active_children()) - others
        try:
            yield from loaded
        finally:
            loaded._shutdown_workers()
            for worker in workers:
                worker.kill()


class _MicroBatches(Dataset[Any]):
    def __init__(self, dataset: Any, builder: BatchBuilder, key: int) -> None:
        self._dataset, self._builder, self._key = dataset, builder, key

    def __getitem__(self, indices: Indices) -> Any:
        samples = []
        for index in indices.tolist():
            seed_generators(derive_seed(self._key, index))
            samples.append(self._dataset[index])
        return self._builder.assemble(samples, self._key, indices)


def _unchanged(batch: Any) -> Any:
    return batch
