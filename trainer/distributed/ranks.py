"""The ranks of a run, and the few ways in which they talk. With one rank, each is a no-op."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainer.distributed.layout import Layout
from trainer.distributed.meeting import Meeting, Rendezvous
from trainer.distributed.network import stay_on_loopback
from trainer.errors import LaunchError, ModmapError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    #: Carries what the host already knows, so that agreeing on it never waits for a GPU.
    host_group: Any = None
    timeout: timedelta | None = None
    #: The groups made for this run, which end with it.
    _groups: list[Any] = field(default_factory=list)

    def total(self, counts: Sequence[int]) -> list[int]:
        """Each count, summed over the ranks."""
        if self.world_size == 1:
            return list(counts)
        summed = torch.tensor(counts, dtype=torch.int64)
        dist.all_reduce(summed, group=self.host_group)
        return summed.tolist()

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """In log2(ranks) exchanges: fsdp asks at every block, and gloo would go round a ring."""
        size, distance = self.world_size, 1
        if size == 1:
            return list(numbers)
        known = torch.tensor(numbers, dtype=torch.int64)
        while distance < size:
            heard = torch.empty_like(known)
            sending = dist.isend(known, (self.rank + distance) % size, self.host_group)
            dist.recv(heard, (self.rank - distance) % size, self.host_group)
            assert sending is not None
            sending.wait()
            known, distance = torch.maximum(known, heard), 2 * distance
        return known.tolist()

    def everyones(self, value: T) -> list[T]:
        """Each rank's `value`, in the order of the ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, group=self.host_group)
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
        dist.broadcast_object_list(received, src=0, group=self.host_group)
        result, refusal = received if self.rank else outcome
        if refusal is not None:
            raise refusal
        return result

    def for_another_thread(self) -> "Ranks":
        """Collectives of one group must come in one order, so a thread needs its own."""
        if self.world_size == 1:
            return self
        with _threads_that_wait_their_turn():
            self._groups.append(dist.new_group(backend="gloo", timeout=self.timeout))
        return replace(self, host_group=self._groups[-1])


@contextmanager
def process_group(context: Any, layout: Layout, timeout: timedelta) -> Iterator[Ranks]:
    """Join the ranks as `context` says, or as the caller already has."""
    is_callers = dist.is_initialized()
    if not is_callers:
        given, rank, world_size, backend = _as_rendezvous(context)
        # After a restart, a user's store may still hold the addresses of the ranks that died.
        meeting = Meeting(rank, world_size, "group", timeout, layout.ranks_per_host < world_size)
        store = meeting.through(lambda: given).store
        if layout.ranks_per_host == world_size:
            stay_on_loopback()
        backend = backend or ("nccl" if layout.device.type == "cuda" else "gloo")
        with _threads_that_wait_their_turn():
            dist.init_process_group(
                backend, store=store, rank=rank, world_size=world_size, timeout=timeout
            )
    ranks = Ranks(dist.get_rank(), dist.get_world_size(), timeout=timeout)
    yield ranks if dist.get_backend() == "gloo" else ranks.for_another_thread()
    # Not after a failure: the others would see this rank go before it had said why.
    for group in ranks._groups if is_callers else [dist.group.WORLD]:
        dist.destroy_process_group(group)
    if not is_callers:
        # gloo's threads outlive their group, and abort the process if they find Python exiting
        # when they come to release the last collective's tensors.
        time.sleep(0.05)


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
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


def _as_rendezvous(context: Any) -> Rendezvous:
    try:
        if isinstance(context, Mapping | tuple):
            return Rendezvous(**context) if isinstance(context, Mapping) else Rendezvous(*context)
        backend = getattr(context, "backend", None)
        return Rendezvous(context.store, context.rank, context.world_size, backend)
    except (TypeError, AttributeError):
        raise LaunchError(
            "gen_rendezvous_ctx must return Rendezvous(store, rank, world_size, backend) or None, "
            f"not {context!r}"
        ) from None
