import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.opts.examples import tiny, write_json
from tests.support import MODMAP, modmap, write
from trainer.cli.main import main


@pytest.fixture
def run():
    """`modmap run exp.json` in this process."""
    write_json("exp.json", tiny())
    return lambda *more: CliRunner().invoke(
        main, ["run", "exp.json", *more], catch_exceptions=False
    )


def test_a_project_with_its_own_trainer_py_runs_with_plain_lines_off_a_terminal():
    write("trainer.py", "raise SystemExit('the wrong trainer')")
    write("sizes.py", "CLASSES = 10")
    write(
        "net.py",
        """
        from torch import nn
        from sizes import CLASSES
        from trainer import BaseTrainer

        def init_model(self: BaseTrainer):
            return nn.Linear(3, CLASSES)
        """,
    )
    write_json("exp.json", tiny(model={"model_name_py": "net.py"}, epoch_iter={"num_steps": 20}))
    folder = "runs/é 1/epoch=9,a"
    done = modmap("run", "exp.json", "input.shape=[3]", f"output.folder={folder}")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout and "Training 40 parameters" in done.stdout
    line = r"^step 20/20  loss [\d.]+  lr 0.01  [\d.,]+ steps/s  0:00:00 left$"
    assert re.search(line, done.stdout, re.MULTILINE)
    loss = json.loads(Path(folder, "result.json").read_text())["metrics"]["test_loss"]
    assert re.search(rf"^test_loss +{loss:.5g}$", done.stdout, re.MULTILINE)


def test_a_terminal_gets_a_bar_and_its_cursor_back():
    write_json("exp.json", tiny(epoch_iter={"num_steps": 20}))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "PYTHONUTF8": "1"}
    command, screen = [MODMAP, "run", "exp.json"], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen.decode())
    assert process.returncode == 0, text
    assert re.search(r"━+ 20/20 loss [\d.]+  lr 0.01  [\d.,]+ steps/s \d:\d\d:\d\d", text), text
    assert "step 20/20" not in text and "step 20  test_loss" in text
    assert screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l") >= 0


def test_a_finished_run_is_left_alone_a_changed_one_refused_and_fresh_starts_again(run):
    first, again = run(), run()
    assert (first.exit_code, again.exit_code) == (0, 0)
    assert "is finished" in again.stderr and first.stdout.endswith(again.stdout)
    changed = run("optimizer.lr=0.5")
    assert changed.exit_code == 2 and "0.01 -> 0.5" in changed.stderr
    assert "model.init_from=" in changed.stderr
    fresh = run("--fresh", "optimizer.lr=0.5")
    assert fresh.exit_code == 0 and "lr 0.5" in fresh.stdout


def test_refused_opts_exit_with_two_before_any_data_is_read(run):
    write("data.py", "def get_input_dataset(self, split): open('was_read', 'w').close()")
    outcome = run("input=data.py", "optimizer.weight_decy=1")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert len(outcome.stderr.splitlines()) == 1 and "weight_decay" in outcome.stderr
    assert not Path("was_read").exists() and not Path("runs").exists()


def test_missing_data_exits_with_one_and_the_corrected_command_works(run):
    outcome = run("input=idx_images", "input.folder=missing")
    assert outcome.exit_code == 1 and re.fullmatch("Error: .*missing.*\n", outcome.stderr)
    assert run().exit_code == 0


def test_a_signal_exits_with_75_and_the_same_command_goes_on(run):
    write(
        "stop.py",
        """
        import signal

        def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
            if self.step == 1:
                signal.raise_signal(signal.SIGTERM)
        """,
    )
    stopped = run("override=stop.py")
    assert stopped.exit_code == 75 and "SIGTERM at step 1" in stopped.stderr
    resumed = run("override=stop.py")
    assert resumed.exit_code == 0 and "Resuming from step 1" in resumed.stderr


def test_a_stream_without_a_length_shows_no_total(run):
    write(
        "data.py",
        """
        import torch

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter([(torch.ones(2), 0)] * 16)
        """,
    )
    linear = "model={name: 'torch.nn:Linear', in_features: 2, out_features: 2}"
    outcome = run("input=data.py:Stream", linear)
    assert outcome.exit_code == 0
    assert re.search(r"^step 2  loss .* steps/s$", outcome.stdout, re.MULTILINE)
