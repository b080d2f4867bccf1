"""`modmap list` and `show`, of what came through the doors."""

import os
import re
import subprocess
import sys

from tests.cli.test_describing import rows
from tests.support import write

MAP = '''
    from dataclasses import dataclass
    from trainer import Algorithm, AlgorithmHparams, BaseTrainer, registry

    @registry.model("cosine")
    def cosine(width: int = 3):
        """A wavy model."""

    @registry.metric("accuracy")
    def mine(prediction, target, *, slack: float = 0.5):
        """Kinder."""

    class Bell:
        """Rings."""
        def __init__(self, times: int = 2): ...
        def on_end(self, trainer, result): ...

    class Shake(Algorithm):
        """Shakes."""
        def __init__(self, by: float = 0.1): ...
        def on_batch(self, trainer, batch): ...

    @dataclass
    class Stir(AlgorithmHparams):
        """Stirs."""
        turns: int = 4

    class Boss(BaseTrainer):
        """Leads."""
'''


def test_list_gives_each_its_kind_once_and_shows_only_real_shadowing():
    listed = rows("list", "--map", write("mine.py", MAP))
    assert [row[:2] for row in listed if row[-1].endswith("(from mine.py)")] == [
        ["model", "cosine"],
        ["meter", "accuracy"],
        ["algorithm", "Shake"],
        ["algorithm", "Stir"],
        ["callback", "Bell"],
        ["trainer", "Boss"],
        ["function", "mine"],
    ]
    assert [row[:2] for row in listed if "shadowed by" in row[-1]] == [["meter", "accuracy"]]


def test_show_gives_their_kinds_and_options():
    write("mine.py", MAP)
    for name, kind, row in (
        ("cosine", "model", ["width", "int", "3"]),
        ("cosine", "schedule", ["final", "float", "0.0"]),
        ("accuracy", "meter", ["slack", "float", "0.5"]),
        ("Bell", "callback", ["times", "int", "2"]),
        ("Shake", "algorithm", ["by", "float", "0.1"]),
        ("Stir", "algorithm", ["turns", "int", "4"]),
        ("Boss", "trainer", ["Leads."]),
    ):
        shown = rows("show", name, "--map", "mine.py")
        assert [f"{name} ({kind})"] in shown and row in shown


def test_listing_decorated_entries_and_packages_imports_no_torch(install):
    source = "from trainer import registry\n@registry.callback('{}')\nclass Hook: 'Hooks.'"
    install("brought", source.format("theirs"), mine="brought")
    write("mine.py", source.format("ours"))
    script = """if True:
        import sys
        from trainer.cli.main import main
        main(["list", "callback", "--map", "mine.py"], standalone_mode=False)
        assert "torch" not in sys.modules
    """
    environment = {**os.environ, "PYTHONPATH": "site"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"callback +(\w+) +Hooks", done.stdout) == ["ours", "theirs"]
