"""A sweep that is stopped, killed and resumed ends as if it had been left alone."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import MODMAP, write
from tests.sweeps.kit import OPTS, recorded, starts, weights, weights_alone
from trainer import RunFolderError, sweep
from trainer.cli.main import main

WAITING = """
    import os, pathlib, time

    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        if self.opts["seed"] == 3:
            raise ZeroDivisionError("planted")
        if self.step == int(os.environ.get("WAIT_AT", 0)):
            pathlib.Path(f"waiting-{self.step}-{os.getpid()}").touch()
            while not self._signal.number:
                time.sleep(0.02)
"""
OVERRIDES = ["override=waiting.py", "input.num_workers=1", "runtime.speed=off"]
COMMAND = ["sweep", "exp.json", *OVERRIDES, "--seeds=4", "--jobs=2"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_here():
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [int(link.parent.name)] if link.readlink() == Path.cwd() else []
    return set(found) - {os.getpid()}


@contextmanager
def two_trials_waiting_at(step):
    environment, output = {**os.environ, "WAIT_AT": str(step)}, subprocess.PIPE
    with subprocess.Popen(
        [MODMAP, *COMMAND], env=environment, stderr=output, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: process.poll() or len([*Path().glob(f"waiting-{step}-*")]) == 2)
            assert process.poll() is None, process.stderr.read()
            yield process
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="finds the processes through /proc")
def test_ctrl_c_then_a_kill_then_the_same_command(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write("exp.json", json.dumps(OPTS))
    write("waiting.py", WAITING)
    others = processes_here()
    with two_trials_waiting_at(2) as process:
        assert len(processes_here() - others) == 6  # With the server, and the loader workers.
        with pytest.raises(RunFolderError, match="in use by a sweep"):
            sweep(OPTS, fresh=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 75
        assert processes_here() == others
        assert process.stderr.read().startswith("Stopped by SIGINT with 0 of 4 trials finished")
    assert [each["status"] for each in recorded().values()] == ["stopped"] * 2 + ["waiting"] * 2

    with two_trials_waiting_at(3) as process:
        process.kill()
        wait_until(lambda: processes_here() == others)

    result = CliRunner().invoke(main, COMMAND)
    assert result.exit_code == 1 and "1 of 4 trials failed" in result.stderr
    assert "ZeroDivisionError: planted" in result.stderr and "test_accuracy" in result.stdout
    assert [start["step"] for start in starts("sweep/seed=0")] == [0, 2, 2]
    for seed in range(3):
        assert weights(f"sweep/seed={seed}") == weights_alone(f"seed={seed}", "runtime.speed=off")
