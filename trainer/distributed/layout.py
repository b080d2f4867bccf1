"""Which rank this process is, of how many, by the opts or by the launcher that started it."""

import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from trainer.errors import OptsError
from trainer.opts.settings import DistributedSettings

#: What launchers, schedulers and terminals send to end a job.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


@dataclass(frozen=True)
class Layout:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    ranks_per_host: int = 1
    #: The opts ask for ranks that nobody has started yet.
    needs_launch: bool = False


def find_layout(settings: DistributedSettings) -> Layout:
    if settings.num_gpus and not torch.cuda.is_available():
        raise OptsError(f"distributed.num_gpus is {settings.num_gpus}, but torch finds no GPU")
    on_gpu = _is_on_gpu(settings)
    if given := _given_by_launcher():
        rank, world_size, local_rank, ranks_per_host = given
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


def launch_names() -> tuple[list[str], list[str]]:
    """Names that this launch will have again after a restart, and those it may have had before."""
    names, earlier = [], []
    if "TORCHELASTIC_RUN_ID" in os.environ:
        agent = Path(f"/proc/{os.getppid()}/stat")
        started = agent.read_text().rpartition(")")[2].split()[19] if agent.exists() else ""
        names = [f"agent {socket.gethostname()} {os.getppid()} {started}"]
        # A wrapper script is a new parent at each restart, but the agent's log folder stays.
        if (log := Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))).name == "error.json":
            names.append(f"agent {socket.gethostname()} {log.parent.parent.parent}")
        earlier += names
    if job := os.environ.get("SLURM_JOB_ID"):
        names.append(f"slurm {job}")
        # Only after a requeue: one job may well launch twice.
        earlier += names[-1:] if int(os.environ.get("SLURM_RESTART_COUNT", 0)) else []
    return names, earlier


def _given_by_launcher() -> tuple[int, int, int, int] | None:
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        local = int(env.get("LOCAL_RANK", 0)), int(env.get("LOCAL_WORLD_SIZE", 1))
        return int(env["RANK"]), int(env["WORLD_SIZE"]), *local
    # A step of one task is a shell or a launcher, which leaves the layout to the opts.
    if (tasks := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        per_host = -(-tasks // int(env.get("SLURM_STEP_NUM_NODES", 1)))
        return int(env["SLURM_PROCID"]), tasks, int(env["SLURM_LOCALID"]), per_host
    return None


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
