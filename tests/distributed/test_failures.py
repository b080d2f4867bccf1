"""Real launches whose ranks fail, are signalled and are killed."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.distributed import launched
from tests.distributed.launched import environment, living, wait_until, waiting_launch
from tests.support import modmap
from trainer import LaunchError, RunStopped, TrainingError, get_trainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def _launch(monkeypatch, fault, *overrides, **flags):
    """With this process as the launcher."""
    launched.fork_the_ranks(monkeypatch)
    for name, value in environment(fault).items():
        monkeypatch.setenv(name, value)
    try:
        return get_trainer("exp.json", overrides).run(**flags)
    finally:
        monkeypatch.delenv("FAULT")


def _checkpoints():
    return sorted(folder.name for folder in Path("run/checkpoints").iterdir())


def test_the_error_of_the_rank_that_failed_is_all_that_is_printed(monkeypatch):
    launched.write_experiment()
    monkeypatch.setenv("FAULT", "forward")
    ended = modmap("run", "exp.json", "input.num_workers=1")
    assert ended.returncode == 1
    assert ended.stderr.startswith("Error: rank 1 failed:\nTraceback")
    assert ended.stderr.endswith("ZeroDivisionError: the first cause\n")
    assert ended.stderr.count("Traceback") == 1
    assert time.time() - max(file.stat().st_mtime for file in Path().glob("pid-*")) < 15
    assert living() == []


def test_an_error_in_one_ranks_backward_pass_ends_them_all(monkeypatch):
    launched.write_experiment("fsdp")
    with pytest.raises(LaunchError, match=r"(?s)^rank 1 failed.*the first cause$"):
        _launch(monkeypatch, "backward")
    assert living() == []


def test_nan_on_one_rank_fails_the_launch_without_a_restart(monkeypatch):
    launched.write_experiment()
    with pytest.raises(TrainingError, match="nan at step 3") as failed:
        _launch(monkeypatch, "nan", "distributed.max_restarts=3")
    assert failed.value.exit_status == 1
    assert len(list(Path().glob("pid-*"))) == 2
    assert not list(Path("run").rglob("*.safetensors"))


def test_sigterm_to_one_rank_saves_and_stops_without_a_restart(monkeypatch):
    launched.write_experiment("fsdp")
    with pytest.raises(RunStopped, match="SIGTERM at step 4") as stopped:
        _launch(monkeypatch, "terminate", "distributed.max_restarts=1")
    assert stopped.value.code == 75
    assert _checkpoints() == ["step-4"]
    launched.finish()
    launched.assert_as_if_undisturbed()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_saves_once(number):
    launched.write_experiment()
    with waiting_launch("input.num_workers=2") as launcher:
        wait_until(lambda: len(living()) == 6)
        for pid in [*living(), launcher.pid]:
            os.kill(pid, number)
            time.sleep(0.05)  # So that a rank hears it twice: directly, then from the launcher.
        launched.go_on()
        assert launcher.wait(120) == 75
        assert living() == []
    assert "Traceback" not in Path("output").read_text()
    assert _checkpoints() in (["step-3"], ["step-4"])
    launched.finish()
    launched.assert_as_if_undisturbed()


def test_under_nohup_a_hang_up_is_ignored_and_ctrl_c_reaches_the_ranks():
    launched.write_experiment()
    with waiting_launch(under_nohup=True) as launcher:
        launcher.send_signal(signal.SIGHUP)
        launcher.send_signal(signal.SIGINT)
        time.sleep(1)
        launched.go_on()
        assert launcher.wait(120) == 75
    assert "Stopped by SIGINT" in Path("output").read_text()
    launched.finish()
    launched.assert_as_if_undisturbed()


def test_a_second_ctrl_c_ends_ranks_that_hang():
    launched.write_experiment()
    with waiting_launch() as launcher:
        for pid in living():
            os.kill(pid, signal.SIGSTOP)
        for _ in range(2):
            launcher.send_signal(signal.SIGINT)
            time.sleep(0.5)
        assert launcher.wait(20) == 130
        assert living() == []


def test_a_killed_launcher_leaves_no_process_and_no_lock():
    launched.write_experiment()
    # Not under the test's own folder, whose path is too long for the workers' sockets.
    with tempfile.TemporaryDirectory() as scratch:
        with waiting_launch("input.num_workers=1", TMPDIR=scratch) as launcher:
            wait_until(lambda: len(living()) == 4)
            launcher.kill()
            wait_until(lambda: not living(), 15)
        assert not list(Path(scratch).glob("modmap-*"))
    launched.finish()
    launched.assert_as_if_undisturbed()


def test_ten_kills_end_in_the_bits_of_an_undisturbed_run(monkeypatch):
    launched.write_experiment()
    options = "distributed.max_restarts=10", "output.checkpoint_every_steps=2"
    assert _launch(monkeypatch, "kill10", *options)["step"] == 24
    assert len(list(Path().glob("pid-*"))) == 22
    launched.assert_as_if_undisturbed()


def test_one_restart_survives_one_kill_and_fresh_applies_once():
    launched.write_experiment("fsdp")
    launched.finish("seed=1")
    options = "distributed.max_restarts=1", "output.checkpoint_every_steps=2", "input.num_workers=1"
    status, output = launched.launch("kill1", "--fresh", *options).wait(180), Path("output")
    assert status == 0, output.read_text()
    assert "Restarting the ranks: rank 0 was killed by SIGKILL" in output.read_text()
    assert "Resuming from step 2." in output.read_text()
    assert len(list(Path().glob("run.old*"))) == 1
    launched.assert_as_if_undisturbed()


def test_a_kill_with_no_restart_left_names_the_rank(monkeypatch):
    launched.write_experiment()
    with pytest.raises(LaunchError, match=r"^rank 0 was killed by SIGKILL$"):
        _launch(monkeypatch, "kill1")
    assert living() == []
