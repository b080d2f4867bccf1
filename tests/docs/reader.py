"""Follows a page from top to bottom, in the working directory, as its reader would.

| A block that is                                       | is                                      |
|-------------------------------------------------------|-----------------------------------------|
| `python`, `yaml` or `toml`, and begins with `# FILE`  | written, and another block must use it  |
| `json FILE`                                           | the same                                |
| any other `python`                                    | run as a script                         |
| `sh`                                                  | run, line by line                       |
| `console`                                             | run, and must print what it shows       |

Any other block fails. Commands and scripts run in this process, which has imported torch already.
"""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from tests.docs import elsewhere
from tests.docs.pages import blocks
from tests.support import MODMAP, write
from trainer import MODULE_MAPS, registry
from trainer.cli.main import main

#: Overrides for each `modmap run` of these opts, so that it takes a moment.
SMALLER = {
    "quickstart": "epoch_iter.num_steps=2 model.width=8 input.test_fraction=0.001 output.length=5",
    "table": "epoch_iter.num_steps=4",
    "prices.yaml": "epoch_iter.num_steps=4",
    "fashion_mnist": "epoch_iter.num_steps=2",
    "finetune_images": "epoch_iter.num_steps=2 input.size=8",
    "head_only.yaml": "epoch_iter.num_steps=2 input.size=8",
    "pretrain.yaml": "epoch_iter.num_steps=2 model.layers=1 model.width=8 input.context=8",
}
#: Files that their page's own test uses, since no command of modmap's does.
USED_BY_THE_TEST = {"pyproject.toml", "test_stages.py"}


def follow(page, failing=()):
    """Gives what each command and script printed. `failing` are commands that must exit with 1."""
    printed = {}
    for block in blocks(page):
        if name := file_name(block):
            write(name, block.content)
            assert is_used(name, page), f"no other block of the page uses {name}"
        elif block.info == "python":
            printed[block.content] = run_script(write(f"line_{block.map[0]}.py", block.content))
        elif block.info == "sh":
            printed |= {line: run_line(line) for line in block.content.splitlines() if line}
        else:
            assert block.info == "console" and block.content.startswith("$ "), (
                f"the block at line {block.map[0] + 1} is of no known sort"
            )
            line, *shown = block.content.removeprefix("$ ").splitlines()
            printed[line] = run_line(line, status=int(line in failing))
            assert_shows(printed[line], shown)
    return printed


def file_name(block):
    if named := re.fullmatch(r"json (\S+)", block.info):
        return named[1]
    named = re.match(r"# (\S+\.(py|yaml|toml))\n", block.content)
    return named and block.info in ("python", "yaml", "toml") and named[1]


def is_used(name, page):
    """As a file, a module or a preset; or by its folder, if it is data."""
    path = Path(name)
    uses = [name, f"import {path.stem}", f'"{path.stem}:', f": {path.stem}."]
    if path.parent.name:
        uses.append(f"/{path.stem}" if name.startswith("presets/") else f"={path.parent}")
    others = "".join(each.content for each in blocks(page) if file_name(each) != name)
    return name in USED_BY_THE_TEST or any(use in others for use in uses)


def run_line(line, status=0):
    if elsewhere.check(line):
        return ""
    if line.startswith("eval "):
        return bash(line)
    command, onward = re.fullmatch(r"(.*?)( [|>] .*)?", line).groups()
    program, *arguments = bash(f"printf '%s\\n' {command}").splitlines()
    if program == "python":
        output = run_script(*arguments)
    else:
        assert program == "modmap", f"no test covers: {line}"
        if arguments[0] == "run":
            arguments += SMALLER.get(arguments[1], "").split()
        ended = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert ended.exit_code == status, f"{line}\n{ended.output}"
        output = ended.stdout if onward else ended.output
    return bash(f"cat {onward}", output) if onward else output


def bash(script, given=""):
    """`failglob` refuses an unquoted list in brackets, as zsh does."""
    path = os.pathsep.join([str(Path(MODMAP).parent), os.environ["PATH"]])
    command = ["bash", "-O", "failglob", "-ec", script]
    ended = subprocess.run(
        command, input=given, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert ended.returncode == 0, f"{script}\n{ended.stderr}"
    return ended.stdout


def run_script(file):
    """What it imports from this folder or registers ends with it, as it would with a process."""
    folder, maps, entries = os.getcwd(), list(MODULE_MAPS), dict(registry.entries)
    path, modules = list(sys.path), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(os.path.abspath(file), run_name="__main__")
        return output.getvalue()
    finally:
        sys.path[:], MODULE_MAPS[:] = path, maps
        registry.entries.clear()
        registry.entries.update(entries)
        for name in set(sys.modules) - modules:
            if Path(f"{name}.py").exists():
                del sys.modules[name]


def assert_shows(output, shown):
    """Each line, in order. Spacing and the values of decimals may differ, and `...` is skipped."""

    def plain(text):
        return re.sub(r"\d+\.\d+", "0.0", " ".join(text.split()))

    rest = plain(output)
    for line in shown:
        if wanted := plain(line.removesuffix("...")):
            _, found, rest = rest.partition(wanted)
            assert found, f"{line!r} isn't in:\n{output}"
