"""SLURM by its documented variables. tools/slurm_check runs a real one."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.hosts.experiment import (
    HELD_STEP,
    SCRIPTS,
    as_task,
    free_port,
    moved_aside,
    starts,
    weights,
)
from tests.support import write
from trainer.distributed.launchers import meeting_place
from trainer.distributed.layout import find_layout
from trainer.opts.settings import DistributedSettings


@pytest.fixture
def job():
    """A job id whose port, by the documented rule, is free."""
    for number in range(os.getpid(), os.getpid() + 100):
        try:
            socket.create_server(("127.0.0.1", 20000 + number * 101 % 10000)).close()
        except OSError:
            continue
        return number


def test_the_same_opts_run_as_tasks_whatever_layout_they_name(processes, undisturbed, job):
    tasks = [processes.rank(as_task(rank, job), "distributed.num_cpus=5") for rank in (0, 1)]
    processes.expect(0, *tasks)
    assert weights() == weights(undisturbed)


def test_master_port_takes_the_place_of_the_jobs_own(processes, job):
    with socket.create_server(("127.0.0.1", 20000 + job * 101 % 10000)) as taken:
        first = processes.rank(as_task(0, job))
        processes.expect(1, first)
        assert f"port {taken.getsockname()[1]} " in first.output
        port = free_port()
        processes.expect(0, *[processes.rank(as_task(r, job, MASTER_PORT=port)) for r in (0, 1)])


def test_fresh_acts_once_for_a_job_and_not_on_its_requeue(processes, undisturbed, earlier_run, job):
    def launch(**variables):
        return [processes.rank(as_task(rank, job, **variables), "--fresh") for rank in (0, 1)]

    tasks = launch(HOLD="go")
    for pid in processes.held():
        os.kill(pid, signal.SIGUSR1)
    Path("go").touch()
    processes.expect(75, *tasks)
    processes.expect(0, *launch(SLURM_RESTART_COUNT=1))
    assert moved_aside() == ["run.old"]
    assert starts() == [(0, 2), (HELD_STEP + 1, 2)]
    assert weights() == weights(undisturbed)

    processes.expect(0, *launch(SLURM_RESTART_COUNT=2))  # Preempted just after it had finished.
    assert moved_aside() == ["run.old"]

    # Another job, requeued before it came to the folder, has yet to act.
    processes.expect(0, *launch(SLURM_JOB_ID=job + 10000, SLURM_RESTART_COUNT=1))
    assert moved_aside() == ["run.old", "run.old-2"]
    assert starts() == [(0, 2)]


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("alpha,beta", "alpha"),
        ("gpu[07-09,12],big1", "gpu07"),
        ("big1,gpu[07-09]", "big1"),
        ("gpu[3,5]", "gpu3"),
        ("rack[1-2]-n[008-016]", "rack1-n008"),
    ],
)
def test_tasks_on_several_nodes_meet_on_the_first(nodes, first):
    with patch_environment(as_task(1, 41, SLURM_STEP_NUM_NODES=2, SLURM_STEP_NODELIST=nodes)):
        assert meeting_place(2) == (first, 24141)


def patch_environment(variables):
    return mock.patch.dict(os.environ, {k: str(v) for k, v in variables.items()}, clear=True)


@contextmanager
def layout_under(variables, cores=4, gpus=0):
    with (
        patch_environment(variables),
        mock.patch.object(os, "sched_getaffinity", lambda _: range(cores), create=True),
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: gpus > 0,
            device_count=lambda: gpus,
            current_device=lambda: 0,
        ),
    ):
        yield find_layout(DistributedSettings())


@pytest.mark.parametrize("visible_cores", [8, 16, 64], ids=["own", "the step's", "the host's"])
def test_a_task_counts_on_its_own_cores_however_it_is_bound(visible_cores):
    with layout_under(as_task(0, 41, SLURM_CPUS_ON_NODE=16), visible_cores) as layout:
        assert layout.cores == 8


@pytest.mark.parametrize("copied", [{}, {"RANK": 1, "WORLD_SIZE": 2}])
@pytest.mark.parametrize(("visible_gpus", "index"), [(2, 1), (1, 0)])
def test_a_task_takes_its_own_gpu(copied, visible_gpus, index):
    with layout_under(as_task(1, 41, **copied), gpus=visible_gpus) as layout:
        assert (layout.device, layout.ranks_per_host) == (torch.device("cuda", index), 2)


def test_the_jobs_script_is_no_rank():
    script = {"SLURM_JOB_ID": 41, "SLURM_NTASKS": 7, "SLURM_TASKS_PER_NODE": "2(x3),1"}
    with layout_under({**script, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}) as layout:
        assert layout.world_size == 1


def _print_the_ranks_of_a_task_and_of_its_command():
    os.setsid()
    os.environ["SLURM_TASK_PID"] = str(os.getpid())
    print(find_layout(DistributedSettings()).world_size)
    if os.fork() == 0:
        os.setpgid(0, 0)  # As an interactive shell does for a command.
        print(find_layout(DistributedSettings()).world_size)
        os._exit(0)
    os.wait()


def test_a_command_typed_in_the_shell_of_a_step_waits_for_no_other_task(processes):
    variables = as_task(0, 41, SLURM_PTY_PORT=1)
    shell = processes.fork(variables, _print_the_ranks_of_a_task_and_of_its_command)
    processes.expect(0, shell)
    assert shell.output == "2\n1\n"


def run_script(status, **variables):
    """With an srun that ends so. Gives the script's status, and srun's and scontrol's arguments."""
    for name, ending in (("srun", status), ("scontrol", 0)):
        body = f'#!/bin/sh\nprintf "%s\\n" "$@" >{name}.called\nexit {ending}\n'
        Path(write(f"bin/{name}", body)).chmod(0o755)
        Path(f"{name}.called").write_text("")
    variables |= {"PATH": f"{Path.cwd() / 'bin'}:{os.defpath}", "SLURM_JOB_ID": "41"}
    ended = subprocess.run([SCRIPTS / "slurm.sbatch", "my opts.yaml", "seed=1"], env=variables)
    called = [Path(f"{name}.called").read_text().splitlines() for name in ("srun", "scontrol")]
    return ended.returncode, *called


@pytest.mark.parametrize("status", [0, 1, 2, 75, 137])
def test_the_script_requeues_only_after_a_stop_with_a_checkpoint(status):
    ending, srun, scontrol = run_script(status)
    assert ending == status
    assert srun[-4:] == ["modmap", "run", "my opts.yaml", "seed=1"]
    assert scontrol == (["requeue", "41"] if status == 75 else [])


def test_the_script_requeues_only_its_own_member_of_an_array():
    _, _, scontrol = run_script(75, SLURM_ARRAY_JOB_ID="41", SLURM_ARRAY_TASK_ID="3")
    assert scontrol == ["requeue", "41_3"]


def test_the_script_asks_for_cores_only_as_the_job_did():
    assert "--cpus-per-task=6" in run_script(0, SLURM_CPUS_PER_TASK="6")[1]
    assert "--cpus-per-task" not in " ".join(run_script(0)[1])
