"""What a rendezvous module returns, and the pieces from which one is made."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch.distributed as dist

from trainer.distributed.launchers import attempt_name, has_agents_store, meeting_place
from trainer.distributed.layout import Layout
from trainer.distributed.network import face_other_hosts, is_loopback, stay_on_loopback
from trainer.distributed.roll_call import RollCall
from trainer.distributed.tcp_store import connect, serve


class Rendezvous(NamedTuple):
    """What `gen_rendezvous_ctx` returns. No backend means NCCL on GPUs and gloo on CPUs."""

    store: dist.Store
    rank: int
    world_size: int
    backend: str | None = None


@dataclass(frozen=True)
class Meeting:
    """A trainer's `meeting`: each method waits for all the ranks, and gives a `Rendezvous`."""

    rank: int
    world_size: int
    #: The same on all the ranks of a job, and on those of no other.
    job: str
    timeout: timedelta
    spans_hosts: bool = False

    @classmethod
    def of(cls, layout: Layout, folder: str, timeout: timedelta) -> "Meeting":
        identity = f"{folder} {layout.world_size} {attempt_name(layout.world_size)}"
        job = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
        spans_hosts = layout.ranks_per_host < layout.world_size
        return cls(layout.rank, layout.world_size, job, timeout, spans_hosts)

    def through(self, open_store: Callable[[], dist.Store], host: str | None = None) -> Rendezvous:
        """Meet in a store. Ranks other than 0 open it again until rank 0 answers there.

        `host`, if there is one that all can reach, shows which network the ranks share.
        """
        if self.spans_hosts:
            face_other_hosts(host)
        return self._meet(open_store)

    def at(self, host: str, port: int) -> Rendezvous:
        """Meet in a store that rank 0 serves at this address."""
        if is_loopback(host):
            stay_on_loopback()
        elif self.spans_hosts:
            face_other_hosts(host)
        return self._meet(lambda: self._connect(host, port) if self.rank else serve(host, port))

    def by_environment(self) -> Rendezvous:
        """Meet where torchrun, srun or MASTER_ADDR and MASTER_PORT say."""
        host, port = meeting_place(self.world_size)
        if has_agents_store():
            return self.through(lambda: self._connect(host, port), host)
        return self.at(host, port)

    def _connect(self, host: str, port: int) -> dist.TCPStore:
        return connect(host, port, min(self.timeout.total_seconds(), 60))

    def _meet(self, open_store: Callable[[], dist.Store]) -> Rendezvous:
        roll_call = RollCall(self.job, self.rank, self.world_size, self.timeout)
        return Rendezvous(roll_call.attend(open_store), self.rank, self.world_size)
