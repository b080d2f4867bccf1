"""The order of an epoch's samples, any stretch of which can be had without the rest."""

import numpy as np
from numpy.typing import NDArray

from trainer.engine.seeding import Words, derive_seed, scramble

Indices = NDArray[np.int64]

#: Above this many samples, holding the order would cost more than computing each stretch.
_LARGEST_HELD = 1 << 22
_FEISTEL_ROUNDS = 6


class SampleOrder:
    def __init__(self, size: int, key: int | None, may_hold: bool = True) -> None:
        """A permutation of `range(size)` that depends only on `key`; no key, no shuffling."""
        self._size, self._key = size, key
        self._held = None
        if key is not None and may_hold and size <= _LARGEST_HELD:
            self._held = np.argsort(scramble(np.arange(size, dtype=np.uint64), key))

    def stretch(self, start: int, stop: int) -> Indices:
        if self._held is not None:
            return self._held[start:stop]
        positions = np.arange(start, min(stop, self._size), dtype=np.int64)
        if self._key is None:
            return positions
        # The network permutes a power of four; going round again brings a value back in range.
        values = self._feistel(positions.astype(np.uint64), self._key)
        while (outside := values >= self._size).any():
            values[outside] = self._feistel(values[outside], self._key)
        return values.astype(np.int64)

    def _feistel(self, values: Words, key: int) -> Words:
        half = np.uint64(((self._size - 1).bit_length() + 1) // 2)
        mask = (np.uint64(1) << half) - np.uint64(1)
        left, right = values >> half, values & mask
        for turn in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (scramble(right, derive_seed(key, turn)) & mask)
        return (left << half) | right
