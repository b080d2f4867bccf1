"""How ranks find each other afresh, whatever an earlier attempt left in their store."""

import errno
import hashlib
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch.distributed as dist

from trainer.distributed.layout import Layout
from trainer.errors import LaunchError

_POLL_SECONDS = 0.02
#: How long a rank waits for an answer before it looks for a newer store.
_PATIENCE_SECONDS = 2


class Rendezvous(NamedTuple):
    """What `gen_rendezvous_ctx` returns. No backend means NCCL on GPUs and gloo on CPUs."""

    store: dist.Store
    rank: int
    world_size: int
    backend: str | None = None


@dataclass(frozen=True)
class Meeting:
    """The pieces from which a rendezvous module is made."""

    rank: int
    world_size: int
    #: The same on all the ranks of a job, and on those of no other.
    job: str
    timeout: timedelta

    @classmethod
    def of(cls, layout: Layout, folder: str, timeout: timedelta) -> "Meeting":
        is_one_agents = "TORCHELASTIC_RUN_ID" in os.environ
        is_one_agents &= layout.ranks_per_host == layout.world_size
        identity = f"{folder} {layout.world_size} {os.getppid() if is_one_agents else ''}"
        job = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
        return cls(layout.rank, layout.world_size, job, timeout)

    def through(self, open_store: Callable[[], dist.Store]) -> Rendezvous:
        """Meet in a store. Ranks other than 0 open it again until rank 0 answers there."""
        deadline = time.monotonic() + self.timeout.total_seconds()
        store = (
            self._host(open_store, deadline) if self.rank == 0 else self._join(open_store, deadline)
        )
        store.set_timeout(self.timeout)
        return Rendezvous(store, self.rank, self.world_size)

    def at(self, host: str, port: int) -> Rendezvous:
        """Meet in a store that rank 0 serves at this address."""
        return self.through(lambda: connect(host, port) if self.rank else serve(host, port))

    def by_environment(self) -> Rendezvous:
        """Meet where torchrun, srun or MASTER_ADDR and MASTER_PORT say."""
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
        if "SLURM_STEP_NODELIST" in os.environ:
            host, port = host or _first_slurm_host(), port or _slurm_port()
        if not (host and port and port.isdecimal()):
            raise LaunchError(
                "the ranks have no place to meet: set MASTER_ADDR and MASTER_PORT, or name a "
                "rendezvous module (`modmap list rendezvous`)"
            )
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            return self.through(lambda: connect(host, int(port)))
        return self.at(host, int(port))

    def _host(self, open_store: Callable[[], dist.Store], deadline: float) -> dist.Store:
        """Answer each rank's greeting with this attempt's name, until all have confirmed it."""
        store, attempt = dist.PrefixStore(self.job, open_store()), uuid.uuid4().hex
        absent, answered = list(range(1, self.world_size)), set()
        while absent := [rank for rank in absent if not store.check([f"{attempt}/here/{rank}"])]:
            if time.monotonic() > deadline:
                raise LaunchError(f"waited {self.timeout} in vain for ranks {absent}")
            for key in (f"hello/{rank}" for rank in absent):
                if store.check([key]) and (greeting := store.get(key).decode()) not in answered:
                    store.set(f"answer/{greeting}", attempt)
                    answered.add(greeting)
            time.sleep(_POLL_SECONDS)
        return dist.PrefixStore(attempt, store)

    def _join(self, open_store: Callable[[], dist.Store], deadline: float) -> dist.Store:
        cause = "it didn't answer; every host must name the same run folder and number of ranks"
        while time.monotonic() < deadline:
            try:
                store, greeting = dist.PrefixStore(self.job, open_store()), uuid.uuid4().hex
                store.set(f"hello/{self.rank}", greeting)
                for _ in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
                    if store.check([f"answer/{greeting}"]):
                        attempt = dist.PrefixStore(store.get(f"answer/{greeting}").decode(), store)
                        attempt.set(f"here/{self.rank}", "")
                        return attempt
                    time.sleep(_POLL_SECONDS)
            except (OSError, dist.DistError) as error:
                cause = str(error).splitlines()[0]
                time.sleep(5 * _POLL_SECONDS)
        raise LaunchError(f"rank {self.rank} waited {self.timeout} in vain for rank 0: {cause}")


def serve(host: str, port: int) -> dist.TCPStore:
    """A store that listens on loopback alone if `host` is a loopback address. Port 0: any."""
    is_loopback = host == "localhost" or host.startswith("127.")
    try:
        listener = socket.create_server((host if is_loopback else "", port), backlog=4096)
    except OSError as error:
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise LaunchError(f"can't listen on port {port} for the other ranks: {cause}") from None
    port = listener.getsockname()[1]
    return dist.TCPStore(
        "127.0.0.1" if host == "localhost" or not is_loopback else host,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


def connect(host: str, port: int) -> dist.TCPStore:
    # A plain connection first: TCPStore would wait out its timeout, and print a stack trace.
    with socket.create_connection((host, port), timeout=5) as probe:
        address = probe.getpeername()[0]
    return dist.TCPStore(address, port, timeout=timedelta(seconds=10))


def _first_slurm_host() -> str:
    if os.environ.get("SLURM_STEP_NUM_NODES") == "1":
        return "127.0.0.1"
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]


def _slurm_port() -> str:
    """Below the ephemeral range, and different for the jobs and steps that share a host."""
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ.get("SLURM_STEP_ID", 0))
    return str(20000 + (job * 101 + step) % 10000)
