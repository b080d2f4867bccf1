"""`--help`, `list`, `show` and `explain`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.opts.examples import tiny, write_json
from tests.support import ROOT, write
from trainer.cli.main import main


def rows(*arguments):
    """The output of a command that succeeds, as its lines' cells."""
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return [re.split(r" {2,}", line) for line in outcome.output.splitlines()]


def test_help_and_list_import_no_torch_and_no_built_in():
    script = """if True:
        import sys
        from trainer.cli.main import main
        for arguments in (["--help"], ["run", "--help"], ["--version"], ["list"]):
            main(arguments, standalone_mode=False)
        heavy = {"torch", "numpy", "matplotlib", "pydantic", "omegaconf"}
        print([name for name in sys.modules if name in heavy or name.startswith("module_maps.")])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("\n[]\n") and "resnet" in done.stdout, done.stderr


def test_the_manual_has_every_command_and_flag():
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for name, command in main.commands.items():
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
        assert [word for word in (f"modmap {name}", *flags) if word not in manual] == []


def test_list_has_every_built_in_and_recipe_with_a_summary():
    files = [*ROOT.glob("module_maps/*/[!_]*.py"), *ROOT.glob("recipes/*.yaml")]
    listed = rows("list")[1:]
    assert sorted(row[1] for row in listed) == sorted(file.stem for file in files)
    assert [row for row in listed if len(row) < 3] == []


@pytest.mark.parametrize("kind", ["forward", "forward_pass", "forward_passes"])
def test_list_of_one_kind(kind):
    listed = rows("list", kind)[1:]
    assert {row[0] for row in listed} == {"forward"}
    assert "classification" in [row[1] for row in listed]


def test_list_and_show_take_a_users_map_and_show_shadowing():
    write("quiet.py", '"""Says [less]."""\ndef checkpoint(self, *, every: int = 3): pass')
    write("mine.py", 'import quiet\nfrom torch import nn\nclass mlp(nn.Module):\n  """Mine."""')
    listed = rows("list", "--map", "mine.py")
    own, built_in = (row[2] for row in listed if row[1] == "mlp")
    assert own == "Mine. (from mine.py)" and built_in.endswith("(shadowed by mine.py)")
    assert ["override", "quiet", "Says [less]. (from mine.py)"] in listed
    assert "nn" not in [row[1] for row in listed]
    assert ["every", "int", "3"] in rows("show", "quiet", "--map", "mine.py")


def test_show_gives_options_defaults_and_presets():
    write(
        "net.py",
        '''
        """A net."""
        from typing import Literal
        def init_model(self, *, width: int, act: Literal["a", "b"] | None = "a"): pass
        ''',
    )
    write("presets/net/wide.yaml", "width: 9")
    assert [row for row in rows("show", "net.py") if row != [""]] == [
        ["net.py (model)"],
        ["A net."],
        ["option", "type", "default"],
        ["width", "int", "required"],
        ["act", '"a" | "b" | null', '"a"'],
        ["preset", "options"],
        ["wide", '{"width": 9}'],
    ]


def test_show_works_for_every_listed_name_and_for_a_library_class():
    for kind, name, *_ in rows("list")[1:]:
        shown = [row[0] for row in rows("show", name)]
        if kind == "recipe":
            assert (ROOT / f"recipes/{name}.yaml").read_text().partition("\n")[0] in shown
        else:
            assert f"{name} ({kind})" in shown
    assert ["alpha", "float", "0.99"] in rows("show", "torch.optim:RMSprop")


def test_explain_gives_the_source_of_each_value_and_method_and_reads_no_data():
    write("data.py", "def get_input_dataset(self, split): raise SystemExit('read')")
    write("last.py", "def init_model(self): raise SystemExit('built')")
    parent = tiny(input={"input_name_py": "data.py"}, model={"model_name_py": "resnet/34"})
    write_json("parent.json", parent)
    write_json("exp.json", {"extends": "parent.json", "seed": 3, "user": {"x": "[bold]"}})
    explained = rows("explain", "exp.json", "optimizer.lr=0.5", "override=last.py")
    for row in (
        ["seed", "3", "exp.json"],
        ["user.x", '"[bold]"', "exp.json"],
        ["epoch_iter.global_batch_size", "8", "parent.json"],
        ["model.model_name_py.blocks", "[3, 4, 6, 3]", "preset resnet/34"],
        ["model.optimizer_py.name", '"sgd"', "parent.json"],
        ["model.optimizer_py.lr", "0.5", "command line"],
        ["model.optimizer_py.momentum", "0.0", "default"],
        ["gen_optimizer_fun", "optimizer sgd"],
        ["init_model", f"override {Path.cwd()}/last.py, replacing model resnet/34"],
        ["run_training_net", "BaseTrainer"],
    ):
        assert row in explained
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "modle"], "Did you mean 'model'"),
        (["list", "--map", "missing.py"], "no such file"),
        (["show", "adamv"], "Did you mean 'adam"),
        (["show", "resnet/81"], "no preset '81'"),
        (["explain", "missing.json"], "no such opts file"),
        (["explain", "quickstart", "optimizer.weight_decy=1"], "weight_decay"),
    ],
)
def test_a_refusal_is_a_short_message_and_status_two(arguments, message):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 2 and outcome.stdout == ""
    assert outcome.stderr.startswith("Error: ") and message in outcome.stderr
