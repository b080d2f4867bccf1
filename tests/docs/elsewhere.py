"""The manual's commands that its tests can't run: what does run them, and what is checked here."""

import configparser
import os
import re
import shlex

from tests.support import ROOT
from trainer.cli.main import main
from trainer.opts.load import load_opts

#: Each pattern, and the test or tool that runs such a command.
COVERED_BY = {
    r"tools/run ": "tests/test_recipes.py",
    r"tools/test ": ".ci/run",
    r"pip install ": "tools/install_check",
    r".*recipes/launch/one_host\.sh ": "tests/hosts/test_one_host_script.py",
    r".*recipes/launch/hosts_by_\w+\.sh ": "tests/hosts/test_two_hosts.py",
    r"torchrun ": "tests/hosts/test_torchrun.py",
    r"sbatch ": "tools/slurm_check",
    # Their weights are downloads.
    r"modmap run .* model=(timm|torchvision)": "tests/images/test_preprocessing.py",
}


def check(line):
    """Whether the line is one of those. If so, all that it names must exist."""
    covering = [file for pattern, file in COVERED_BY.items() if re.match(pattern, line)]
    if not covering:
        return False
    assert (ROOT / covering[0]).exists()
    words = shlex.split(line, comments=True)
    variables = [word.partition("=")[0] for word in words if re.match(r"[A-Z_]+=", word)]
    for place, word in enumerate(words):
        if word.startswith(("tools/", "recipes/")):
            assert word.endswith(".sbatch") or os.access(ROOT / word, os.X_OK)
            scripts = "".join(map(read, (ROOT / word).parent.glob("*.s*")))
            assert (ROOT / word).is_file() and all(name in scripts for name in variables)
        if word == "run" or word.startswith("recipes/"):
            given = main.commands["run"].make_context("run", words[place + 1 :]).params
            load_opts(given["opts"], given["overrides"])
    if extras := re.search(r"trainer\[(.*)\]", line):
        assert set(extras[1].split(",")) <= all_extras()
    return True


def read(file):
    return file.read_text(encoding="utf-8")


def all_extras():
    setup = configparser.ConfigParser()
    setup.read_string(read(ROOT / "setup.cfg"))
    return set(setup["options.extras_require"])
