"""The same opts under torchrun on one host."""

import os
import signal
from pathlib import Path

from tests.hosts.experiment import free_port, moved_aside, starts, weights
from tests.support import write


def test_wrapped_ranks_meet_and_a_restart_is_not_fresh(processes, undisturbed, earlier_run):
    # Each rank has a parent of its own, as under a profiler or a container's entry point.
    write("wrapper.sh", 'python -m trainer run "$@"\nexit $?\n')
    torchrun = "torchrun", "--nproc-per-node=2", "--max-restarts=1", f"--master-port={free_port()}"
    command = "--no-python", "sh", "wrapper.sh", "opts.yaml", "--fresh"
    job = processes.command({"HOLD": "go"}, *torchrun, *command)
    os.kill(processes.held()[1], signal.SIGKILL)
    Path("go").touch()
    processes.expect(0, job)
    assert moved_aside() == ["run.old"]
    assert [ranks for _, ranks in starts()] == [2, 2]
    assert weights() == weights(undisturbed)
