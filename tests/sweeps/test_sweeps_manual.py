"""The examples of docs/sweeps.md run as they are printed."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import ROOT, write
from tests.sweeps.kit import recorded
from trainer import get_trainer, read_metrics
from trainer.cli.main import main
from trainer.opts.load import load_opts
from trainer.studies.sweeps.grid import parse_grid

PAGE = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def examples():
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+).*?)```", PAGE, re.DOTALL):
        write(name, text)


def test_the_command():
    (command,) = re.findall(r"^modmap (sweep .*)", PAGE, re.MULTILINE)
    result = CliRunner().invoke(main, [*shlex.split(command), "output=summary"])
    assert result.exit_code == 0, result.output
    assert len(list(Path("runs/exp").glob("*/result.json"))) == 12
    assert set(re.findall(r"^  (optimizer=\S+)/", PAGE, re.MULTILINE)) < set(recorded("runs/exp"))
    assert "val_loss" in result.stdout.partition("[12/12]")[2]


@pytest.mark.parametrize("argument", re.findall(r"^--grid '(.*)'", PAGE, re.MULTILINE))
def test_the_grids_with_commas_inside(argument):
    ((key, values),) = parse_grid([argument]).items()
    assembled = [get_trainer(load_opts("exp.yaml", (), [(key, v)]).plain()).opts for v in values]
    assert len({repr(opts) for opts in assembled}) > 1


def test_the_script_without_a_main_guard():
    done = subprocess.run(
        [sys.executable, "widths.py"], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    losses = {float(line.rpartition("} ")[2]) for line in done.stdout.splitlines()}
    assert len(losses) == 4


def test_the_search():
    pytest.importorskip("optuna")
    study = runpy.run_path("search.py")["study"]
    logged = read_metrics(Path(f"runs/search/{study.best_trial.number}"))
    assert study.best_value == [row["val_loss"] for row in logged if "val_loss" in row][-1]
    assert len(study.trials) == 10
