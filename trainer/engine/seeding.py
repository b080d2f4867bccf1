"""Randomness as a function of where the run is, so that there is no generator state to save."""

import hashlib
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Words = NDArray[np.uint64]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*parts: int | str) -> int:
    """Hashed, since sums such as `seed + epoch` give neighbouring runs the same streams."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_generators(seed: int, device: torch.device | None = None) -> None:
    """Seed Python, numpy, and torch on the CPU and on `device`. Cheap enough for each sample."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    random.seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)


def save_random_state(device: torch.device) -> Callable[[], None]:
    """A function that puts the generators back as they are now."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        if gpu is not None:
            torch.cuda.set_rng_state(gpu, device)

    return restore


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    restore = save_random_state(device)
    try:
        yield
    finally:
        restore()


def scramble(words: Words, key: int) -> Words:
    """SplitMix64, a bijection. Unlike a library's generator, it is the same in every version."""
    words = words * _GOLDEN_GAMMA + np.uint64(key)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


class SampleRandom:
    """Random numbers for a batch, a row per sample, which don't depend on the sample's batch."""

    def __init__(self, key: int, indices: NDArray[np.int64], device: torch.device) -> None:
        self._key, self._indices, self._device = key, indices, device
        self._draws = 0

    def uniform(self, *shape: int) -> Tensor:
        """In [0, 1), of shape (samples, *shape)."""
        return self._tensor((self._words(shape) >> np.uint64(40)).astype(np.float32) / 2**24)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """From `low` up to but not including `high`, of shape (samples, *shape)."""
        return self._tensor((self._words(shape) % np.uint64(high - low)).astype(np.int64) + low)

    def _words(self, shape: tuple[int, ...]) -> Words:
        self._draws += 1
        rows = scramble(self._indices.astype(np.uint64), derive_seed(self._key, self._draws))
        columns = np.arange(math.prod(shape), dtype=np.uint64)
        return scramble(rows[:, None] + columns, 0).reshape(len(rows), *shape)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)
