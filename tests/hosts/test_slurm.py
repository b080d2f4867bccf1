"""SLURM by its documented variables. tools/slurm_check runs a real one."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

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
from trainer.distributed.meeting import _first_slurm_host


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
def test_tasks_on_several_nodes_meet_on_the_first(monkeypatch, nodes, first):
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    monkeypatch.setenv("SLURM_STEP_NODELIST", nodes)
    assert _first_slurm_host() == first


@pytest.mark.parametrize("status", [0, 1, 2, 75, 137])
def test_the_script_requeues_only_after_a_stop_with_a_checkpoint(status):
    for name, ending in (("srun", status), ("scontrol", 0)):
        body = f'#!/bin/sh\nprintf "%s\\n" "$@" >{name}.called\nexit {ending}\n'
        Path(write(f"bin/{name}", body)).chmod(0o755)
    variables = {"PATH": f"{Path.cwd() / 'bin'}:{os.defpath}", "SLURM_JOB_ID": "41"}
    ended = subprocess.run([SCRIPTS / "slurm.sbatch", "my opts.yaml", "seed=1"], env=variables)
    assert ended.returncode == status
    assert Path("srun.called").read_text().endswith("modmap\nrun\nmy opts.yaml\nseed=1\n")
    requeues = [file.read_text() for file in Path().glob("scontrol.called")]
    assert requeues == (["requeue\n41\n"] if status == 75 else [])
