"""The steps of a map-style data set: shuffled globally, and split by rank last."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.engine.batches import BatchBuilder
from trainer.engine.dealing import Dealer, Share
from trainer.engine.order import SampleOrder
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.engine.sources import Source
from trainer.engine.stateful import is_stateful


@dataclass
class Feed:
    """What is common to the feeds of map-style and of iterable data."""

    dataset: Any
    builder: BatchBuilder
    dealer: Dealer
    seed: int
    drop_last: bool

    @property
    def steps_per_epoch(self) -> int | None:
        return self.dealer.steps(len(self.dataset), self.drop_last)

    @property
    def stateful(self) -> Any:
        """What a checkpoint must hold for the feed to go on, if anything."""
        return self.dataset if is_stateful(self.dataset) else None

    def epoch(self, epoch: int, first_step: int = 0) -> Generator[Share, None, None]:
        raise NotImplementedError

    def reclaim_from(self, scored: "Feed | None") -> None:
        """Undo what the evaluation of another split has told this one's data set."""

    def begin(self, epoch: int) -> int:
        """Tell the data set its epoch, and give the key from which its samples are seeded."""
        if hasattr(self.dataset, "set_epoch"):
            seed_generators(derive_seed(self.seed, "set_epoch", epoch))
            self.dataset.set_epoch(epoch)
        return derive_seed(self.seed, "samples", epoch)


@dataclass
class MapFeed(Feed):
    source: Source
    shuffle: bool
    _epoch: int | None = None

    def reclaim_from(self, scored: Feed | None) -> None:
        """A held-out part has the same data set underneath, and was scored as epoch 0."""
        told = getattr(scored and scored.dataset, "set_epoch", None)
        if told and told == getattr(self.dataset, "set_epoch", None) and self._epoch is not None:
            self.begin(self._epoch)

    def epoch(self, epoch: int, first_step: int = 0) -> Generator[Share, None, None]:
        self._epoch = epoch
        key, finish = self.begin(epoch), self.builder.finish
        steps, ahead = itertools.tee(self._steps(epoch, first_step))
        requests = (indices for step in ahead for indices in step.batches)
        with closing(self.source.load(requests, key)) as loaded:
            for step in steps:
                batches = [finish(next(loaded), key, indices) for indices in step.batches]
                yield Share(batches, step.sizes, step.total, step.is_last, step.places)

    def _steps(self, epoch: int, first: int) -> Iterator[Share]:
        """With the samples' indices in place of each batch."""
        lengths = getattr(self.dataset, "sample_lengths", None)
        lengths = None if lengths is None else np.asarray(lengths)
        key = derive_seed(self.seed, "order", epoch) if self.shuffle else None
        may_hold = not getattr(self.dataset, "larger_than_memory", False)
        order, size = SampleOrder(len(self.dataset), key, may_hold), self.dealer.global_batch_size
        count = self.steps_per_epoch or 0
        for step in range(first, count):
            indices = order.stretch(step * size, (step + 1) * size)
            slices, sizes = self.dealer.deal(len(indices))
            places = None if lengths is None else self.dealer.by_length(lengths[indices])
            if places is not None:
                indices, places = indices[places], places[self.dealer.rank_start(len(indices)) :]
            pieces = [indices[piece] for piece in slices]
            yield Share(pieces, sizes, len(indices), step == count - 1, places)
