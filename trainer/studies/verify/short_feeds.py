"""Feeds that end after a few batches. The stages still see their whole data sets."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any, cast

from trainer.engine.feed import Feed, MapFeed
from trainer.engine.stateful import is_stateful
from trainer.engine.stream import StreamFeed


def shorten(feed: Feed, samples: int, is_train: bool) -> Feed:
    """A training stream stays whole: its state may count on an epoch's being read to the end."""
    if isinstance(feed, MapFeed) and len(feed.dataset) > 2 * samples:
        feed.__class__, feed.shuffle = _ShortMapFeed, feed.shuffle or not is_train
    elif isinstance(feed, StreamFeed) and not is_train:
        feed.__class__ = _ShortStreamFeed
        cast(_ShortStreamFeed, feed).cut_what_is_open(samples)
    cast(Any, feed).samples = samples
    return feed


class _ShortMapFeed(MapFeed):
    samples: int

    @property
    def steps_per_epoch(self) -> int:
        return self.samples // self.dealer.global_batch_size


class _ShortStreamFeed(StreamFeed):
    samples: int

    def cut_what_is_open(self, samples: int) -> None:
        if self._opened:
            self._opened = self._opened[0], itertools.islice(self._opened[1], samples)

    def _samples(self, key: int) -> Iterator[Any]:
        state = copy.deepcopy(self.dataset.state_dict()) if is_stateful(self.dataset) else None
        yield from itertools.islice(super()._samples(key), self.samples)
        if state is not None:
            self.dataset.load_state_dict(state)
