"""Tab, pressed in a real bash."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import MODMAP, ROOT, modmap, write

#: Ctrl-T prints the line as it stands between brackets, and clears it.
SET_UP = r"""
eval "$(_MODMAP_COMPLETE=bash_source modmap)"
bind -x '"\C-t": printf "<<%s>>" "$READLINE_LINE"; READLINE_LINE='
"""


@pytest.fixture(scope="module")
def completed(tmp_path_factory):
    """What a typed line becomes."""
    folder = tmp_path_factory.mktemp("shell")
    for name in ("exp.yaml", "sftp.yaml", "runs/first/opts.json"):
        write(folder / name, "")
    command = ["bash", "--rcfile", write(folder / ".rc", SET_UP), "-i"]
    path = f"{Path(MODMAP).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {
        **os.environ,
        "PATH": path,
        "TERM": "dumb",
        "HISTFILE": "",
        "INPUTRC": os.devnull,
    }
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shell = subprocess.Popen(
        command, cwd=folder, env=environment, start_new_session=True, **streams
    )

    def wait_for(pattern):
        screen = ""
        while not (found := re.search(pattern, screen)):
            assert select.select([keyboard], [], [], 60)[0], screen
            screen += os.read(keyboard, 4096).decode()
        return found

    def press(keys):
        os.write(keyboard, f"{keys}\x14".encode())
        return wait_for(r"<<(.*)>>[\s\S]*[#$] ")[1]

    wait_for(r"[#$] $")
    yield press
    shell.kill()
    shell.wait()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("swe\t", "sweep "),
        ("run qui\t--fr\t", "run quickstart --fresh "),
        ("run ex\t", "run exp.yaml "),
        ("run sf\t", "run sft"),  # The recipe doesn't hide sftp.yaml.
        ("run exp.yaml optim\tsg\t", "run exp.yaml optimizer=sgd "),
        ("run exp.yaml seed=1 runtime.pr\tb\t", "run exp.yaml seed=1 runtime.precision=bf16 "),
        ("run exp.yaml epoch_iter.shuffle=f\t", "run exp.yaml epoch_iter.shuffle=false "),
        ("run exp.yaml override=\t", "run exp.yaml override=no_"),
        ("run exp.yaml model.init_from=ru\t", "run exp.yaml model.init_from=runs/"),
        ("eval ru\t\t", "eval runs/first/"),
        ("show resn\t", "show resnet "),
        ("new sch\t", "new schedule "),
    ],
)
def test_tab_in_bash(completed, typed, line):
    assert completed(f"modmap {typed}") == f"modmap {line}"


def test_zsh_is_offered_whole_overrides_without_torch_being_imported():
    asking = {"COMP_WORDS": "modmap run exp.yaml optimizer=ada", "COMP_CWORD": "3"}
    environment = {**os.environ, **asking, "_MODMAP_COMPLETE": "zsh_complete"}
    command = [sys.executable, "-X", "importtime", MODMAP]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.split()[1::3] == ["optimizer=adam", "optimizer=adamw"]
    assert " click\n" in done.stderr and " torch\n" not in done.stderr


def test_the_version_is_the_changelogs_newest():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    newest = re.search(r"^## (\d\S*)", changelog, re.MULTILINE)[1]
    assert modmap("--version").stdout == f"modmap, version {newest}\n"
