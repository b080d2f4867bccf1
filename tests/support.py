"""What tests of every package use."""

import subprocess
import sys
import textwrap
from pathlib import Path

from tests.forks import run_command

ROOT = Path(__file__).resolve().parents[1]
MODMAP = str(Path(sys.executable).with_name("modmap"))


def write(path, text):
    """Write an indented block as a file, and give its absolute path as text."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return str(path)


def modmap(*arguments, timeout=180, **options):
    """Run the command in a process of its own: with `subprocess` options, the installed script."""
    arguments = list(map(str, arguments))
    if not options:
        return run_command(arguments, timeout)
    command = [MODMAP, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
