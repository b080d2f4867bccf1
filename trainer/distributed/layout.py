"""Which rank this process is, of how many, by the opts or by the launcher that started it."""

import os
from dataclasses import dataclass

import torch
import torch.distributed as dist

from trainer.distributed.cores import usable_cores
from trainer.distributed.launchers import cores_given_on_host, given_seat
from trainer.errors import OptsError
from trainer.opts.settings import DistributedSettings


@dataclass(frozen=True)
class Layout:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    ranks_per_host: int = 1
    #: The opts ask for ranks that nobody has started yet.
    needs_launch: bool = False

    @property
    def cores(self) -> int:
        """One rank's share of its host's. It is 0 if there are more ranks than cores."""
        usable = usable_cores()
        return min(usable, (cores_given_on_host() or usable) // self.ranks_per_host)


def find_layout(settings: DistributedSettings) -> Layout:
    if settings.num_gpus and not torch.cuda.is_available():
        raise OptsError(f"distributed.num_gpus is {settings.num_gpus}, but torch finds no GPU")
    on_gpu = _is_on_gpu(settings)
    if seat := given_seat():
        rank, world_size, local_rank, ranks_per_host = seat
        return Layout(_device(on_gpu, local_rank), rank, world_size, ranks_per_host)
    if dist.is_available() and dist.is_initialized():
        size = dist.get_world_size()
        return Layout(_device(on_gpu, None), dist.get_rank(), size, size)
    per_host = (settings.num_gpus or 1) if on_gpu else settings.num_cpus
    if on_gpu and per_host > torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise OptsError(f"distributed.num_gpus is {per_host}, but torch finds only {found}")
    world_size = per_host * settings.num_shards
    needs_launch = world_size > 1 or settings.max_restarts > 0
    first_rank = _shard_id(settings) * per_host
    return Layout(_device(on_gpu, None), first_rank, world_size, per_host, needs_launch)


def lone_device(settings: DistributedSettings) -> torch.device:
    """For one process, on a machine that needn't have the GPUs that the opts ask for."""
    return _device(_is_on_gpu(settings), None)


def _is_on_gpu(settings: DistributedSettings) -> bool:
    wants_cpus = settings.num_gpus is None and settings.num_cpus > 1
    return torch.cuda.is_available() and settings.num_gpus != 0 and not wants_cpus


def _device(on_gpu: bool, local_rank: int | None) -> torch.device:
    if not on_gpu:
        return torch.device("cpu")
    if local_rank is None:
        return torch.device("cuda", torch.cuda.current_device())
    # SLURM may show each task only its own GPU.
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def _shard_id(settings: DistributedSettings) -> int:
    if settings.num_shards == 1 and not settings.shard_id:
        return 0
    shard_id = settings.shard_id
    if shard_id is None and os.environ.get("NODE_RANK", "").isdecimal():
        shard_id = int(os.environ["NODE_RANK"])
    if shard_id is None or shard_id >= settings.num_shards:
        raise OptsError(
            f"distributed.num_shards is {settings.num_shards}: give each host its own "
            f"distributed.shard_id (or NODE_RANK), from 0 to {settings.num_shards - 1}"
        )
    return shard_id
