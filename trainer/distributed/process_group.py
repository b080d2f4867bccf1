"""Joins the ranks for the length of a run, and parts them so that each can exit cleanly."""

import atexit
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from trainer.distributed.layout import Layout
from trainer.distributed.meeting import Meeting, Rendezvous
from trainer.distributed.network import face_other_hosts, stay_on_loopback
from trainer.distributed.ranks import Ranks, threads_that_wait_their_turn
from trainer.errors import LaunchError, OptsError, RunStopped


@contextmanager
def process_group(context: Any, layout: Layout, timeout: timedelta) -> Iterator[Ranks]:
    """Join the ranks as `context` says, or as the caller already has."""
    is_callers = dist.is_initialized()
    if not is_callers:
        _join(_as_rendezvous(context), layout, timeout)
    elif "gloo" not in dist.get_backend() and layout.ranks_per_host < layout.world_size:
        face_other_hosts(os.environ.get("MASTER_ADDR"))  # NCCL needed no such help.
    # Not the default group, even if it is gloo's: torch keeps that alive, so it can't be closed.
    ranks = Ranks(dist.get_rank(), dist.get_world_size(), timeout).with_own_group()

    def part() -> None:
        if not is_callers:
            # srun kills the tasks that outlast the first by a minute, as one that uploads may.
            with suppress(RuntimeError):  # A rank that has failed since says so itself.
                ranks.total([0])
        ranks.close()
        if not is_callers:
            dist.destroy_process_group()

    try:
        if layout.device.type == "cuda" and "nccl" in dist.get_backend():
            refuse_shared_gpus(ranks, layout.device)
        yield ranks
    except RunStopped:
        part()
        raise
    except BaseException:
        atexit.register(ranks.close)  # Not now: the others would see it go before it said why.
        raise
    part()


def refuse_shared_gpus(ranks: Ranks, device: torch.device) -> None:
    """NCCL can't join them. A count wouldn't tell, since a rank may be shown only its own GPU."""
    own = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
    gpus = ranks.everyones(own)
    for rank, gpu in enumerate(gpus):
        if (first := gpus.index(gpu)) != rank:
            raise OptsError(
                f"ranks {first} and {rank} have the same GPU of {gpu[0]}. Start one rank for each "
                "GPU, with its own LOCAL_RANK, or give distributed.num_gpus=0 for the CPU."
            )


def _join(rendezvous: Rendezvous, layout: Layout, timeout: timedelta) -> None:
    given, rank, world_size, backend = rendezvous
    # After a restart, a user's store may still hold the addresses of the ranks that died.
    meeting = Meeting(rank, world_size, "group", timeout, layout.ranks_per_host < world_size)
    store = meeting.through(lambda: given).store
    if layout.ranks_per_host == world_size:
        stay_on_loopback()
    backend = backend or ("nccl" if layout.device.type == "cuda" else "gloo")
    with threads_that_wait_their_turn():
        dist.init_process_group(
            backend, store=store, rank=rank, world_size=world_size, timeout=timeout
        )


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
