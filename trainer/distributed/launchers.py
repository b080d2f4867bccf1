"""What torchrun and SLURM tell a process through its environment."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainer.errors import LaunchError


class Seat(NamedTuple):
    rank: int
    world_size: int
    #: None if the launcher doesn't say.
    local_rank: int | None
    ranks_per_host: int


def given_seat() -> Seat | None:
    """This process's place among the ranks, if a launcher started it as one."""
    task = _task_seat()
    rank, world_size = _number("RANK"), _number("WORLD_SIZE")
    if rank is None or world_size is None:
        return task
    if rank >= world_size:
        raise LaunchError(f"RANK is {rank}, but WORLD_SIZE is {world_size} and ranks count from 0")
    local_rank, ranks_per_host = _number("LOCAL_RANK"), _number("LOCAL_WORLD_SIZE")
    if task and task.world_size == world_size:  # A job's script often copies only some of SLURM's.
        local_rank = task.local_rank if local_rank is None else local_rank
        ranks_per_host = ranks_per_host or task.ranks_per_host
    return Seat(rank, world_size, local_rank, ranks_per_host or 1)


def cores_given_on_host() -> int | None:
    """To all of a SLURM step's tasks here, each of which may be bound to its own part of them."""
    return _number("SLURM_CPUS_ON_NODE")


def is_under_agent() -> bool:
    """Whether torch's elastic agent started this process, for torchrun or for modmap."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def has_agents_store() -> bool:
    """Whether that agent serves a store at MASTER_ADDR and MASTER_PORT."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def meeting_place(world_size: int) -> tuple[str, int]:
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if _are_tasks(world_size):
        host, port = host or _first_slurm_host(), port or _slurm_port()
    if not (host and port):
        raise LaunchError(
            "the ranks have no place to meet: set MASTER_ADDR and MASTER_PORT, or name a "
            "rendezvous module (`modmap list rendezvous`)"
        )
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise LaunchError(f"MASTER_PORT must be a number from 1 to 65535, not {port!r}")
    return host, int(port)


def attempt_name(world_size: int) -> str:
    """What one launcher of all the ranks calls them. Hosts started by hand have no such name."""
    if has_agents_store():
        return f"{os.environ.get('TORCHELASTIC_RUN_ID')} {os.environ.get('MASTER_PORT')}"
    if _are_tasks(world_size):
        return f"{os.environ['SLURM_JOB_ID']} {os.environ.get('SLURM_STEP_ID')}"
    return ""


def launch_names() -> tuple[list[str], list[str]]:
    """Names that this launch will have again after a restart, and those it may have had before."""
    names, earlier = [], []
    if is_under_agent():
        agent = Path(f"/proc/{os.getppid()}/stat")
        started = agent.read_bytes().rpartition(b")")[2].split()[19] if agent.exists() else b""
        names = [f"agent {socket.gethostname()} {os.getppid()} {started.decode()}"]
        # A wrapper script is a new parent at each restart, but the agent's log folder stays.
        if (log := Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))).name == "error.json":
            names.append(f"agent {socket.gethostname()} {log.parent.parent.parent}")
        earlier += names
    if job := os.environ.get("SLURM_JOB_ID"):
        names.append(f"slurm {job}")
        # Only after a requeue: one job may well launch twice.
        earlier += names[-1:] if _number("SLURM_RESTART_COUNT") else []
    return names, earlier


def _task_seat() -> Seat | None:
    """By the step's variables: those of the job are also set in its script, which is no rank."""
    tasks = _number("SLURM_STEP_NUM_TASKS") or 1
    # A step of one task is a shell or a launcher, which leaves the layout to the opts.
    if tasks == 1 or _is_typed_in_a_steps_shell():
        return None
    per_host = -(-tasks // (_number("SLURM_STEP_NUM_NODES") or 1))
    return Seat(int(os.environ["SLURM_PROCID"]), tasks, _number("SLURM_LOCALID"), per_host)


def _is_typed_in_a_steps_shell() -> bool:
    """After `srun --ntasks=4 --pty bash` only task 0 is left, and the others will never come.

    That task leads its terminal's session, and gives each command a process group of its own.
    """
    if "SLURM_PTY_PORT" in os.environ and (task := _number("SLURM_TASK_PID")):
        with suppress(OSError):  # A container may hide the task.
            return os.getsid(task) == task != os.getpgrp()
    return False


def _are_tasks(world_size: int) -> bool:
    """Whether the ranks are the tasks of one SLURM step."""
    task = _task_seat()
    return task is not None and task.world_size == world_size


def _first_slurm_host() -> str:
    """`gpu07` of `gpu[07-09,12],big1`. Not by scontrol, which containers seldom have."""
    if _number("SLURM_STEP_NUM_NODES") == 1:
        return "127.0.0.1"
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]


def _slurm_port() -> str:
    """Below the ephemeral range, and different for the jobs and steps that share a host."""
    job, step = int(os.environ["SLURM_JOB_ID"]), _number("SLURM_STEP_ID") or 0
    return str(20000 + (job * 101 + step) % 10000)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise LaunchError(f"the environment variable {name} must be a whole number, not {text!r}")
    return int(text) if text else None
