"""Shares this machine's cores and GPUs among the trials that run at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trainer.distributed.cores import usable_cores


class Needs(NamedTuple):
    ranks: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Places:
    """`count` places, each of which holds one trial at a time."""

    count: int
    cores: int
    #: The machine's GPUs as CUDA_VISIBLE_DEVICES names them, and the most that a trial takes.
    gpus: Sequence[str]
    width: int

    @classmethod
    def for_trials(cls, needs: Sequence[Needs], jobs: int | None, gpu_count: int = 0) -> "Places":
        """Finished trials count too: the last ones of a resumed sweep must round as the first."""
        cores = usable_cores()
        ranks, width = max(each.ranks for each in needs), max(each.gpus for each in needs)
        fitting = gpu_count // width if width else cores // (ranks * (_threads_asked_for() or 1))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:gpu_count] if visible else list(map(str, range(gpu_count)))
        return cls(min(len(needs), jobs or max(1, fitting)), cores, gpus, width)

    def threads(self, needs: Needs) -> int:
        """Of each rank."""
        return _threads_asked_for() or max(1, self.cores // (self.count * needs.ranks))

    def environment(self, place: int, needs: Needs) -> dict[str, str]:
        """With more places than GPUs, the places take the GPUs in turn."""
        own = [self.gpus[(place * self.width + i) % len(self.gpus)] for i in range(needs.gpus)]
        return {"CUDA_VISIBLE_DEVICES": ",".join(own)} if own else {}


def _threads_asked_for() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() else 0
