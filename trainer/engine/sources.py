"""Loads micro-batches of a map-style data set, here or in worker processes."""

import gc
import multiprocessing
import pickle
import sys
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from trainer.engine.batches import BatchBuilder
from trainer.engine.order import Indices
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.engine.signals import children_that_carry_on
from trainer.errors import DataError, ModmapError


class Source(Protocol):
    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        """A collated batch for each request, in order. `key` seeds the samples."""


class SampleSource:
    def __init__(
        self, dataset: Any, builder: BatchBuilder, num_workers: int = 0, prefetch: int = 2
    ) -> None:
        """Each worker keeps `prefetch` batches ready."""
        self._dataset, self._builder = dataset, builder
        self.num_workers, self._prefetch = num_workers, prefetch

    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        batches = _MicroBatches(self._dataset, self._builder, key)
        if not self.num_workers:
            yield from map(batches.__getitem__, requests)
            return
        # New workers for each epoch, so that they see what its first hook did to the data set.
        loader = DataLoader(
            _InWorker(batches),
            batch_size=None,
            sampler=requests,
            collate_fn=_unchanged,
            num_workers=self.num_workers,
            prefetch_factor=self._prefetch,
            pin_memory=self._builder.device.type == "cuda",
            worker_init_fn=_leave_garbage_alone,
            generator=torch.Generator(),
            # Python 3.14's default would pickle the data set, and start without the user's imports.
            multiprocessing_context="fork" if sys.platform == "linux" else None,
        )
        others = set(multiprocessing.active_children())
        with children_that_carry_on():
            loaded: Any = iter(loader)
        workers = set(multiprocessing.active_children()) - others
        try:
            for batch in loaded:
                if isinstance(batch, ModmapError):
                    raise batch
                yield batch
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


class _InWorker(Dataset[Any]):
    """Hands an error over as a value, since the loader would bury its message in a traceback."""

    def __init__(self, batches: _MicroBatches) -> None:
        self._batches, self._can_share = batches, True

    def __getitem__(self, indices: Indices) -> Any:
        try:
            batch = self._batches[indices]
        except ModmapError as error:
            return error
        # Here, since the loader's queue drops what it can't pickle, and is then waited on for ever.
        try:
            return _Pickled(self._pickled(batch))
        except Exception as error:
            return DataError(
                f"a loader worker can't hand its batch over ({error}). Set input.num_workers=0."
            )

    def _pickled(self, batch: Any) -> bytes:
        if self._can_share:
            try:
                return bytes(ForkingPickler.dumps(batch))
            except OSError:  # Shared memory is passed by a socket, whose path TMPDIR may overfill.
                self._can_share = False
        return pickle.dumps(batch)


@dataclass
class _Pickled:
    """Comes out of a queue as the batch itself."""

    data: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.data,)


def _leave_garbage_alone(_: int) -> None:
    """What the parent has yet to collect may hold CUDA objects, and freeing one kills a fork."""
    gc.freeze()


def _unchanged(batch: Any) -> Any:
    return batch
