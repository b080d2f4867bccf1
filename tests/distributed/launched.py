"""An experiment on disk for real launches, with faults that the environment switches on."""

import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

from tests.distributed import kit
from tests.forks import become_a_users_process, forks
from tests.ranks import on_ranks
from tests.support import write
from trainer import get_trainer
from trainer.cli import rank
from trainer.cli.main import main
from trainer.distributed.stop_signals import STOP_SIGNALS

STAGES = """
    import os, signal, time
    from pathlib import Path

    import torch
    from torch import nn

    FAULT = os.environ.get("FAULT", "")

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 46

        def __getitem__(self, index):
            Path(f"pid-{os.getpid()}").touch()
            return torch.randn(4) + index / 10, torch.tensor([index % 3.0])

    def get_input_dataset(self, split):
        Path(f"pid-{os.getpid()}").touch()
        return Noisy() if split == "train" else None

    def init_model(self):
        return nn.Sequential(nn.Linear(4, 9), nn.Dropout(0.2), nn.Tanh(), nn.Linear(9, 1))

    def fail(*_):
        raise ZeroDivisionError("the first cause")

    def gen_forward_pass_builder_fun(self, model, is_train):
        def forward(batch):
            loss = (model(batch[0]) - batch[1]).square().mean()
            fault = FAULT if (self.rank, self.step) == (1, 3) else ""
            if fault == "forward":
                fail()
            if fault == "backward":
                loss.register_hook(fail)
            if fault == "terminate":
                os.kill(os.getpid(), signal.SIGTERM)
            if fault == "wait":
                Path("waiting").touch()
                while not Path("go").exists():
                    time.sleep(0.01)
            return loss * float("nan") if fault == "nan" else loss
        return forward

    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
        if FAULT.startswith("kill") and attempt < int(FAULT[4:]):
            if (self.rank, self.step) == (attempt % 2, 3 + attempt * 2):
                os.kill(os.getpid(), signal.SIGKILL)
"""


def write_experiment(strategy="ddp"):
    write("stages.py", STAGES)
    opts = {
        "input": {"input_name_py": "stages.py", "num_workers": 0},
        "model": {
            "model_name_py": "stages.py",
            "forward_pass_py": "stages.py",
            "optimizer_py": {"name": "adamw", "lr": 0.01},
        },
        "epoch_iter": {"global_batch_size": 6, "num_epochs": 3},
        "distributed": {"num_cpus": 2, "strategy": strategy},
        "output": {"gen_output_py": "summary", "folder": "run", "log_every_steps": 1},
    }
    write("exp.json", json.dumps(opts))


def _run(*overrides):
    get_trainer("exp.json", overrides).run()


def finish(*overrides):
    """Run on forked ranks, which saves a launch."""
    on_ranks(2, _run, *overrides)


def assert_as_if_undisturbed():
    finish("output.folder=undisturbed")
    kit.assert_identical(kit.saved_weights(), kit.saved_weights("undisturbed"))
    assert kit.logged("train_loss") == kit.logged("train_loss", "undisturbed")


def environment(fault=""):
    return {**os.environ, "FAULT": fault, "OMP_NUM_THREADS": "1"}


class Forked:
    """As much of a `Popen` as torch's agent and the tests use, without a new import of torch."""

    def __init__(self, context, function, *arguments):
        self._process = context.Process(target=function, args=arguments)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("a forked process", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def fork_the_ranks(monkeypatch, context=forks):
    """For a test of what the launcher does once its ranks run, rather than of how they start."""
    monkeypatch.setattr(SubprocessHandler, "_popen", lambda _, *call: Forked(context, _rank, *call))


def _rank(command, variables):
    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    become_a_users_process(variables)
    torch.set_num_threads(1)
    folder, _, first_rank, world_size = command[-4:]
    rank.main(Path(folder), os.getppid(), int(first_rank), int(world_size))


def launch(fault, *arguments, under_nohup=False, **variables):
    """`modmap run exp.json`, printing to the file `output`. Under nohup, no rank is forked."""
    return Forked(forks, _launcher, environment(fault) | variables, arguments, under_nohup)


def _launcher(variables, arguments, under_nohup):
    become_a_users_process(variables)
    tempfile.tempdir = None  # It is read from the environment again.
    if under_nohup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    else:
        fork_the_ranks(pytest.MonkeyPatch(), multiprocessing.get_context("fork"))
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    main(["run", "exp.json", *arguments], prog_name="modmap")


@contextmanager
def waiting_launch(*overrides, **options):
    """A launch whose rank 1 stays in step 3 until `go_on` is called."""
    launcher = launch("wait", *overrides, **options)
    try:
        wait_until(lambda: Path("waiting").exists() or launcher.poll() is not None)
        assert launcher.poll() is None, Path("output").read_text()
        yield launcher
    finally:
        launcher.kill()
        launcher.wait()
        for pid in living():
            os.kill(pid, signal.SIGKILL)


def go_on():
    Path("go").touch()


def living():
    """The ranks and loader workers that are still there."""
    pids = [file.name.removeprefix("pid-") for file in Path().glob("pid-*")]
    return [int(pid) for pid in pids if _is_running_here(pid)]


def _is_running_here(pid):
    try:
        return Path(f"/proc/{pid}/cwd").readlink() == Path.cwd()  # A zombie has none.
    except OSError:
        return False


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
