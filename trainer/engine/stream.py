"""The steps of an iterable data set."""

import copy
import itertools
from collections.abc import Generator, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.distributed.ranks import Ranks
from trainer.engine.dealing import Share
from trainer.engine.feed import Feed
from trainer.engine.fingerprint import fingerprint
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.engine.stateful import is_stateful
from trainer.errors import DataError, RunFolderError


@dataclass
class StreamFeed(Feed):
    """Every rank reads the whole stream and keeps its share, unless the stream `shards_itself`."""

    ranks: Ranks
    #: This epoch's samples read so far, and whether they were all.
    _read: int = 0
    _has_ended: bool = False
    #: The data set's own state, from a checkpoint's being loaded until the stream is next read.
    _loaded: dict[str, Any] | None = None
    #: What `is_empty` began to read, for the next epoch to go on with.
    _opened: tuple[int, Iterator[Any]] | None = None
    _is_compared: bool = False

    @property
    def stateful(self) -> Any:
        return self

    @property
    def shards_itself(self) -> bool:
        return self.ranks.world_size > 1 and bool(getattr(self.dataset, "shards_itself", False))

    @property
    def steps_per_epoch(self) -> int | None:
        is_known = isinstance(self.dataset, Sized) and not self.shards_itself
        return super().steps_per_epoch if is_known else None

    def epoch(self, epoch: int, first_step: int = 0) -> Generator[Share, None, None]:
        key, stream = self._opened or self._open(epoch, first_step)
        self._opened, size = None, self.dealer.global_batch_size
        while True:
            first = self._read
            deal = self._deal_own if self.shards_itself else self._deal_common
            samples, slices, sizes, total, is_last = deal(stream)
            if total == 0 or (self.drop_last and is_last and total < size):
                return
            positions = np.arange(first, first + len(samples))
            batches = []
            for piece in slices:
                batch = self.builder.assemble(samples[piece], key, positions[piece])
                batches.append(self.builder.finish(batch, key, positions[piece]))
            yield Share(batches, sizes, total, is_last)
            if is_last:
                return

    def is_empty(self) -> bool:
        """Reads one sample, which isn't lost: the stream may be one that can be read only once."""
        state = copy.deepcopy(self.dataset.state_dict()) if is_stateful(self.dataset) else None
        key, stream = self._open(0, 0)
        first = list(itertools.islice(stream, 1))
        if state is None:
            self._opened, self._read = (key, self._again(first, stream)), 0
        else:
            self.dataset.load_state_dict(state)
        return self.ranks.total([len(first)]) == [0]

    def _again(self, first: list[Any], stream: Iterator[Any]) -> Iterator[Any]:
        self._read = len(first)
        yield from itertools.chain(first, stream)

    def _open(self, epoch: int, first_step: int) -> tuple[int, Iterator[Any]]:
        if first_step == 0:
            self._read, self._has_ended = 0, False
        key = self.begin(epoch)
        if self.shards_itself:
            key = derive_seed(key, self.ranks.rank)
        return key, self._samples(key)

    def state_dict(self) -> dict[str, Any]:
        state = {"read": self._read, "has_ended": self._has_ended, "shards": self._shards()}
        return state | ({"dataset": self.dataset.state_dict()} if is_stateful(self.dataset) else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["shards"] != self._shards():
            raise RunFolderError(
                "the training stream shards itself, so the run can only go on with the "
                f"{state['shards']} ranks that it had"
            )
        self._read, self._has_ended = state["read"], state["has_ended"]
        if "dataset" in state:
            self._loaded = copy.deepcopy(state)
            self.dataset.load_state_dict(state["dataset"])

    def _shards(self) -> int:
        return self.ranks.world_size if self.shards_itself else 1

    def _samples(self, key: int) -> Iterator[Any]:
        if self._has_ended:
            return
        resume_at, loaded, self._loaded = self._read, self._loaded, None
        if loaded and resume_at:  # Again, since `set_epoch` may have sent it back to its start.
            self.dataset.load_state_dict(loaded["dataset"])
        seed_generators(derive_seed(key, "start"))
        stream = iter(self.dataset)
        for position in itertools.count(resume_at if loaded else 0):
            seed_generators(derive_seed(key, position))
            try:
                sample = next(stream)
            except StopIteration:
                if loaded and position == 0:  # It was put back at the end of the last epoch.
                    yield from self._samples(key)
                    return
                if position < resume_at:
                    raise DataError(
                        f"the training stream ended after {position} samples, but {resume_at} "
                        "had been read from it when the run was saved"
                    ) from None
                self._has_ended = True
                return
            if position >= resume_at:
                self._read = position + 1
                yield sample

    def _deal_common(self, stream: Iterator[Any]) -> tuple[Any, ...]:
        samples = list(itertools.islice(stream, self.dealer.global_batch_size))
        is_declared = hasattr(self.dataset, "shards_itself")
        if self.ranks.world_size > 1 and not (self._is_compared or is_declared):
            self._refuse_unless_common(samples)
        return samples, *self.dealer.deal(len(samples)), len(samples), self._has_ended

    def _refuse_unless_common(self, samples: list[Any]) -> None:
        """A stream that takes its rank's share unannounced would lose samples to a second cut."""
        self._is_compared = True
        if len(set(self.ranks.everyones((len(samples), fingerprint(samples))))) > 1:
            raise DataError(
                f"the ranks read different samples from the stream {type(self.dataset).__name__}. "
                "The core deals one stream out to them: if yours takes its rank's share itself, "
                "give it shards_itself = True. If not, seed whatever it draws from; or, if only "
                "its augmentation differs and the order is the same, give it shards_itself = False."
            )

    def _deal_own(self, stream: Iterator[Any]) -> tuple[Any, ...]:
        ranks, wanted = self.ranks, self.dealer.global_batch_size
        if wanted < ranks.world_size:
            raise DataError("a stream that shards itself needs a global batch of a sample per rank")
        samples = list(itertools.islice(stream, self.dealer.rank_size(wanted, ranks.rank)))
        own = [len(samples) if rank == ranks.rank else 0 for rank in range(ranks.world_size)]
        *counts, ended = ranks.total([*own, self._has_ended])
        slices, sizes = self.dealer.cut(0, len(samples), max(counts))
        if self.dealer.in_lockstep and min(counts) == 0 < max(counts):
            lent = ranks.everyones(samples[:2])[counts.index(max(counts))]
            samples = samples or lent
        return samples, slices, sizes, sum(counts), ended == ranks.world_size
