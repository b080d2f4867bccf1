"""Ranks start from the command line and from Python, and assemble the same experiment."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tests.distributed import kit, launched
from tests.support import modmap, write
from trainer import BaseTrainer, OptsError, constructTrainerClass, get_trainer, registerModuleMap

NET = """
import torch
from trainer import BaseTrainer, constructTrainerClass, get_trainer, registerModuleMap

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
"""
RUN = 'registerModuleMap({"net": Net}); get_trainer("exp.json", ["model=net"]).run()'


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=180)


def ranks_that_ran():
    return len(list(Path().glob("pid-*")))


def test_the_command_line_launches_beside_a_users_own_trainer_py():
    launched.write_experiment()
    for name in ("trainer.py", "module_maps.py"):
        write(name, "raise SystemExit('the wrong module was imported')")
    ended = modmap("run", "exp.json", env=launched.environment())
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ranks_that_ran() == 2
    assert ended.stdout.count("on cpu, 2 ranks") == ended.stdout.count("\nfolder ") == 1
    assert json.loads(Path("run/result.json").read_text())["step"] == 24


def test_a_guarded_script_may_define_its_own_map_and_base():
    launched.write_experiment()
    script = """
class Mine(BaseTrainer):
    def fun_conclude_operator(self):
        assert (self.label, self.state["note"]) == ("set before the launch", 7)
        open(f"concluded-{self.rank}", "w").close()

if __name__ == "__main__":
    import json
    registerModuleMap({"net": Net})
    opts = json.load(open("exp.json"))
    opts["model"]["model_name_py"] = "net"
    trainer = constructTrainerClass(Mine, opts)()
    trainer.label, trainer.state["note"] = "set before the launch", 7
    print(trainer.run()["step"], type(trainer.model) is Net)
    torch.save(trainer.model.state_dict(), "after.pt")
"""
    ended = python(write("script.py", NET + script))
    assert ended.stdout == "24 True\n", ended.stderr
    assert sorted(file.name for file in Path().glob("concluded-*")) == [
        "concluded-0",
        "concluded-1",
    ]
    kit.assert_identical(torch.load("after.pt"), kit.saved_weights())


def test_a_script_needs_a_guard_only_for_what_it_defines():
    launched.write_experiment()
    write("nets.py", NET)
    script = f"""
from trainer import MODULE_MAPS, OptsError
try:
    {RUN}
except OptsError as error:
    print(error)
MODULE_MAPS.clear()
import nets
registerModuleMap(nets)
print(get_trainer("exp.json", ["model=Net"]).run()["step"])
"""
    ended = python(write("script.py", NET + script))
    assert ended.returncode == 0, ended.stderr
    refusal, step = ended.stdout.splitlines()
    assert "Net is in a script that has no `if __name__" in refusal
    assert (step, ranks_that_ran()) == ("24", 2)
    assert set(kit.saved_weights()) == {"weight", "bias"}


def test_a_notebooks_definition_is_refused_with_the_reason():
    launched.write_experiment()
    ended = python("-c", NET + RUN)
    assert ended.returncode == 1
    assert "can't import the module 'net' again: Net was made in a notebook" in ended.stderr
    assert not Path("run").exists()


def test_a_definition_under_the_guard_is_refused():
    launched.write_experiment()
    guarded = "".join(f"    {line}\n" for line in (NET + RUN).splitlines())
    ended = python(write("script.py", f'if __name__ == "__main__":\n{guarded}'))
    assert "Net is defined under `if __name__" in ended.stderr


@pytest.mark.parametrize(
    "entry", [lambda: nn.Linear(4, 1), SimpleNamespace(init_model=lambda s: s)]
)
def test_a_lambda_is_refused(entry):
    launched.write_experiment()
    registerModuleMap({"net": entry})
    with pytest.raises(OptsError, match=r"the module 'net' again: .* is a lambda"):
        get_trainer("exp.json", ["model=net"]).run()


@pytest.mark.parametrize("name", ["init_model", "fun_conclude_operator"])
def test_a_method_set_on_the_assembled_class_is_refused_rather_than_lost(name):
    launched.write_experiment()
    cls = constructTrainerClass(BaseTrainer, "exp.json")
    setattr(cls, name, lambda self: nn.Linear(4, 1))
    with pytest.raises(OptsError, match=f"{name} was set on the class"):
        cls().run()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_absent_gpus_are_refused():
    launched.write_experiment()
    with pytest.raises(OptsError, match="num_gpus is 8, but torch finds no GPU"):
        get_trainer("exp.json", ["distributed.num_gpus=8"]).run()
