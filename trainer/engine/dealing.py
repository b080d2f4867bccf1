"""How a global batch falls into ranks and micro-batches."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.engine.order import Indices


@dataclass(slots=True)
class Share:
    """This rank's part of one global batch."""

    batches: list[Any]
    #: The samples in each batch. 0 marks a filler, which only keeps this rank in step.
    sizes: list[int]
    #: The samples on all the ranks.
    total: int
    #: Whether the epoch is known to end here.
    is_last: bool
    #: Where each of this rank's samples stands in the global batch, if they were sorted.
    places: Indices | None = None


@dataclass(frozen=True)
class Dealer:
    global_batch_size: int
    batch_per_device: int | None = None
    rank: int = 0
    world_size: int = 1
    #: Give every rank as many micro-batches as the one with the most.
    in_lockstep: bool = False

    def steps(self, samples: int, drop_last: bool) -> int:
        full, rest = divmod(samples, self.global_batch_size)
        return full + bool(rest and not drop_last)

    def rank_size(self, total: int, rank: int) -> int:
        return total // self.world_size + (rank < total % self.world_size)

    def rank_start(self, total: int) -> int:
        return self.rank * (total // self.world_size) + min(self.rank, total % self.world_size)

    def deal(self, total: int) -> tuple[list[slice], list[int]]:
        """This rank's micro-batches, as slices of a global batch of `total`, and their sizes."""
        return _deal(self, total)

    def by_length(self, lengths: Indices) -> Indices | None:
        """An order of the global batch that gives the ranks equal work, and each micro-batch
        samples of like length. None if the batch stays in one piece."""
        if self.world_size == 1 and len(lengths) <= (self.batch_per_device or len(lengths)):
            return None
        order = np.argsort(-lengths.astype(np.int64), kind="stable")
        return np.concatenate([order[rank :: self.world_size] for rank in range(self.world_size)])

    def cut(self, start: int, size: int, largest: int) -> tuple[list[slice], list[int]]:
        """`size` samples as micro-batches, when the fullest rank has `largest`."""
        step = self.batch_per_device or max(largest, 1)
        stop = start + size
        slices = [slice(at, min(at + step, stop)) for at in range(start, stop, step)]
        fillers = -(-largest // step) - len(slices) if self.in_lockstep else 0
        sizes = [piece.stop - piece.start for piece in slices] + [0] * fillers
        # Two samples where there are two, since BatchNorm refuses to train on one.
        return slices + [slice(0, min(2, step))] * fillers, sizes


@functools.lru_cache(maxsize=64)
def _deal(dealer: Dealer, total: int) -> tuple[list[slice], list[int]]:
    sizes = dealer.rank_size(total, dealer.rank), dealer.rank_size(total, 0)
    return dealer.cut(dealer.rank_start(total), *sizes)
