"""The examples of docs/doors.md run as they are printed."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support import ROOT, write
from trainer import load_run, read_metrics
from trainer.cli.main import main

PAGE = (ROOT / "docs/doors.md").read_text(encoding="utf-8")
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL)}
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()


@pytest.fixture(autouse=True)
def examples():
    for name, text in FILES.items():
        write(name, text)


def test_every_example_is_a_file_or_a_command():
    assert len(re.findall(r"```(?!sh)\w", PAGE)) == len(FILES)


@pytest.mark.parametrize("name", [name for name in FILES if "\nassert " in FILES[name]])
def test_a_scripts_assertions_hold(name):
    assert runpy.run_path(str(Path(name).absolute()))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_does_what_the_page_says(command, install):
    if "adamax" in command:
        project = tomllib.loads(FILES["pyproject.toml"])["project"]
        points = project["entry-points"]["modmap.module_maps"]
        install("more_optimizers", FILES["more_optimizers.py"], **points)
    outcome = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    if "run line.yaml" in command:
        (folder,) = Path("runs").iterdir()
        run = load_run(folder)
        assert run.model.weight.item() == pytest.approx(2, abs=0.2)
        assert run.result["signed"] and run.result["metrics"]["test_worst"] < 0.3
        assert any("slope" in row for row in read_metrics(folder))
    else:
        assert ("root  7\n" if "root" in command else "Points on a line.") in outcome.output
