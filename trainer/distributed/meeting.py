"""How ranks find each other afresh, whatever an earlier attempt left in their store."""

import errno
import hashlib
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import torch.distributed as dist

from trainer.distributed.layout import Layout
from trainer.distributed.network import face_other_hosts, is_loopback, stay_on_loopback
from trainer.errors import LaunchError

#: How long a wait may last before the log says what it is for.
_QUIET_SECONDS = 20
_SAME_JOB = "Every host needs the same run folder and number of ranks, and ranks of its own."

_log = logging.getLogger("modmap")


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
    spans_hosts: bool = False

    @classmethod
    def of(cls, layout: Layout, folder: str, timeout: timedelta) -> "Meeting":
        identity = f"{folder} {layout.world_size} {_launchers_name(layout.world_size)}"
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
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
        if _is_sruns(self.world_size):
            host, port = host or _first_slurm_host(), port or _slurm_port()
        if not (host and port):
            raise LaunchError(
                "the ranks have no place to meet: set MASTER_ADDR and MASTER_PORT, or name a "
                "rendezvous module (`modmap list rendezvous`)"
            )
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise LaunchError(f"MASTER_PORT must be a number from 1 to 65535, not {port!r}")
        if _has_agents_store():
            return self.through(lambda: self._connect(host, int(port)), host)
        return self.at(host, int(port))

    def _connect(self, host: str, port: int) -> dist.TCPStore:
        return connect(host, port, min(self.timeout.total_seconds(), 60))

    def _meet(self, open_store: Callable[[], dist.Store]) -> Rendezvous:
        store = self._answer(open_store) if self.rank else self._call_the_roll(open_store())
        store.set_timeout(self.timeout)
        return Rendezvous(store, self.rank, self.world_size)

    def _call_the_roll(self, shared: dist.Store) -> dist.Store:
        """All must answer the same call, so a rank that came and then died isn't counted."""
        store, wait = dist.PrefixStore(self.job, shared), _Wait(self.timeout)
        while True:
            call = uuid.uuid4().hex
            store.set("call", call)
            keys = [f"{call}/here/{rank}" for rank in range(1, self.world_size)]
            if self._polled(partial(store.check, keys)):
                for key in keys:
                    store.set(f"admitted/{store.get(key).decode()}", call)
                return dist.PrefixStore(call, store)
            if absent := [rank for rank, key in enumerate(keys, 1) if not store.check([key])]:
                wait.note(f"rank {', '.join(map(str, absent))}", _SAME_JOB)

    def _answer(self, open_store: Callable[[], dist.Store]) -> dist.Store:
        name, wait = uuid.uuid4().hex, _Wait(self.timeout)
        while True:
            try:
                store = dist.PrefixStore(self.job, open_store())
                store.set_timeout(timedelta(seconds=self._round_seconds))
                if call := self._admission(store, name):
                    return dist.PrefixStore(call, store)
                cause = f"It hasn't heard from all the ranks of this job. {_SAME_JOB}"
            except (OSError, RuntimeError) as error:
                cause = str(error).partition("\n")[0]
                time.sleep(self._round_seconds / 20)
            wait.note("rank 0", cause)

    def _admission(self, store: dist.Store, name: str) -> str | None:
        """Answer rank 0's calls for one round. Gives the call that all have answered, if any."""
        answered = set()

        def is_admitted() -> bool:
            if store.check(["call"]) and (call := store.get("call").decode()) not in answered:
                store.set(f"{call}/here/{self.rank}", name)
                answered.add(call)
            return store.check([f"admitted/{name}"])

        return store.get(f"admitted/{name}").decode() if self._polled(is_admitted) else None

    @property
    def _round_seconds(self) -> float:
        """A store serves one rank at a time, so more ranks need longer, and must ask less often."""
        return max(2, self.world_size / 4)

    def _polled(self, is_done: Callable[[], bool]) -> bool:
        end = time.monotonic() + self._round_seconds
        while not (done := is_done()) and time.monotonic() < end:
            time.sleep(self._round_seconds / 100)
        return done


class _Wait:
    """Says once what a long wait is for, and ends it at the time-out."""

    def __init__(self, timeout: timedelta) -> None:
        self._timeout, self._began, self._has_spoken = timeout, time.monotonic(), False

    def note(self, awaited: str, cause: str) -> None:
        seconds = time.monotonic() - self._began
        if seconds > self._timeout.total_seconds():
            raise LaunchError(
                f"waited {seconds:.0f} s (distributed.timeout_minutes) for {awaited}. {cause}"
            )
        if seconds > _QUIET_SECONDS and not self._has_spoken:
            _log.warning("Waiting for %s. %s", awaited, cause)
            self._has_spoken = True


def serve(host: str, port: int) -> dist.TCPStore:
    """A store that listens on loopback alone if `host` is a loopback address. Port 0: any."""
    own = host if is_loopback(host) and host != "localhost" else "127.0.0.1"
    is_dual = not is_loopback(host) and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(
            (own if is_loopback(host) else "", port),
            family=socket.AF_INET6 if is_dual or ":" in own else socket.AF_INET,
            backlog=4096,
            dualstack_ipv6=is_dual,
        )
    except OSError as error:
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise LaunchError(f"can't listen on port {port} for the other ranks: {cause}") from None
    port = listener.getsockname()[1]
    return dist.TCPStore(
        own, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def connect(host: str, port: int, patience_seconds: float) -> dist.TCPStore:
    # A plain connection first: TCPStore would wait out its timeout, and print a stack trace.
    try:
        with socket.create_connection((host, port), timeout=5) as probe:
            address = probe.getpeername()[0]
    except OSError as error:
        raise OSError(f"Port {port} of {host}: {error.strerror or error}.") from None
    store: Future[dist.TCPStore] = Future()

    def open_store() -> None:
        try:
            store.set_result(dist.TCPStore(address, port, timeout=timedelta(seconds=10)))
        except Exception as error:
            store.set_exception(error)

    # In a thread: whatever its timeout, TCPStore waits for ever on a listener that says nothing.
    threading.Thread(target=open_store, daemon=True).start()
    try:
        return store.result(patience_seconds)
    except TimeoutError:
        raise LaunchError(
            f"port {port} of {host} is taken by something that doesn't answer as rank 0 would"
        ) from None


def _launchers_name(world_size: int) -> str:
    """What one launcher of all the ranks calls this launch. Hosts started by hand have none."""
    if _has_agents_store():
        return f"{os.environ.get('TORCHELASTIC_RUN_ID')} {os.environ.get('MASTER_PORT')}"
    if _is_sruns(world_size):
        return f"{os.environ['SLURM_JOB_ID']} {os.environ.get('SLURM_STEP_ID')}"
    return ""


def _has_agents_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _is_sruns(world_size: int) -> bool:
    """Whether the ranks are the tasks of one SLURM step."""
    return world_size > 1 and os.environ.get("SLURM_STEP_NUM_TASKS") == str(world_size)


def _first_slurm_host() -> str:
    """`gpu07` of `gpu[07-09,12],big1`. Not by scontrol, which containers seldom have."""
    if os.environ.get("SLURM_STEP_NUM_NODES") == "1":
        return "127.0.0.1"
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]


def _slurm_port() -> str:
    """Below the ephemeral range, and different for the jobs and steps that share a host."""
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ.get("SLURM_STEP_ID", 0))
    return str(20000 + (job * 101 + step) % 10000)
