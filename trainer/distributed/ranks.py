"""The ranks of a run, and the few ways in which they talk. With one rank, each is a no-op."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainer.errors import ModmapError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """They talk through gloo, so that agreeing on what the host knows never waits for a GPU."""

    rank: int = 0
    world_size: int = 1
    timeout: timedelta | None = None
    #: The only references to the run's groups, shared by every copy, and which is this one's.
    _groups: dict[int, Any] = field(default_factory=dict)
    _number: int | None = None

    def total(self, counts: Sequence[int]) -> list[int]:
        """Each count, summed over the ranks."""
        if self.world_size == 1:
            return list(counts)
        summed = torch.tensor(counts, dtype=torch.int64)
        dist.all_reduce(summed, group=self._group)
        return summed.tolist()

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """In log2(ranks) exchanges: fsdp asks at every block, and gloo would go round a ring."""
        size, distance = self.world_size, 1
        if size == 1:
            return list(numbers)
        known = torch.tensor(numbers, dtype=torch.int64)
        while distance < size:
            heard = torch.empty_like(known)
            sending = dist.isend(known, (self.rank + distance) % size, self._group)
            dist.recv(heard, (self.rank - distance) % size, self._group)
            assert sending is not None
            sending.wait()
            known, distance = torch.maximum(known, heard), 2 * distance
        return known.tolist()

    def everyones(self, value: T) -> list[T]:
        """Each rank's `value`, in the order of the ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, group=self._group)
        return values

    def from_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does `work`; every rank gets its result, or its refusal."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except ModmapError as error:
                outcome[1] = error
        received = list(outcome)
        dist.broadcast_object_list(received, src=0, group=self._group)
        result, refusal = received if self.rank else outcome
        if refusal is not None:
            raise refusal
        return result

    def with_own_group(self) -> "Ranks":
        """The same ranks. Collectives of one group come in one order, so a thread needs its own."""
        if self.world_size == 1:
            return self
        number = len(self._groups)
        with threads_that_wait_their_turn():
            self._groups[number] = dist.new_group(backend="gloo", timeout=self.timeout)
        return replace(self, _number=number)

    def close(self) -> None:
        """End all the groups that were made for this run, and wait for their threads.

        A gloo thread takes the GIL to let go of its last tensors, and aborts the process if Python
        has begun to exit by then. `destroy_process_group` doesn't wait for it; only dropping the
        last reference to the group does.
        """
        while self._groups:
            with suppress(ValueError):  # The caller has destroyed every group already.
                dist.destroy_process_group(self._groups.popitem()[1])

    @property
    def _group(self) -> Any:
        return None if self._number is None else self._groups[self._number]


@contextmanager
def threads_that_wait_their_turn() -> Iterator[None]:
    """Threads started meanwhile inherit a policy under which waking up preempts nobody.

    With a rank on every core, gloo's socket thread would otherwise displace the thread that is
    sending, and then spin on that thread's lock for the rest of its time slice.
    """
    is_changed = False
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # Some sandboxes forbid it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
