"""A run in a folder is known by its code and its data, wherever those are defined."""

import dataclasses
import runpy
from pathlib import Path

import pytest
import torch

from tests.engine.kit import assemble, column, train
from tests.support import modmap, write
from trainer import DataError, RunFolderError
from trainer.engine.fingerprint import fingerprint

SCRIPT = """
import torch
from trainer import BaseTrainer, constructTrainerClass, registerModuleMap

def activation():
    return torch.nn.ReLU()

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 10), activation())

class Base(BaseTrainer):
    def fun_per_epoch_b4RunNet(self, epoch):
        self.state["rate"] = 1

def init_model(self):
    return Net()

registerModuleMap({"net": init_model})
constructTrainerClass(Base, {
    "input": {"input_name_py": {"name": "synthetic", "shape": [4], "train_size": 8}},
    "model": {"model_name_py": "net", "forward_pass_py": "classification", "optimizer_py": "sgd"},
    "output": {"gen_output_py": "summary", "folder": "run"},
})().run()
# The end.
"""


def run_script(text, name):
    runpy.run_path(write(name, text), run_name="__main__")


@pytest.mark.parametrize("edit", [("ReLU", "Tanh"), ("4, 10", "4, 11"), ('"] = 1', '"] = 2')])
def test_an_edit_to_what_a_scripts_stage_uses_is_refused(edit):
    run_script(SCRIPT, "first.py")
    run_script(SCRIPT.replace("The end", "No part of the run"), "second.py")
    with pytest.raises(RunFolderError, match="other code"):
        run_script(SCRIPT.replace(*edit), "third.py")


@dataclasses.dataclass
class Row:
    value: int


class Holding(torch.utils.data.Dataset):
    def __init__(self, held):
        self.held = held

    def __len__(self):
        return 2


@pytest.mark.parametrize(
    "form", [lambda n: {"x": [1, n]}, lambda n: [Row(1), Row(n)], lambda n: {"a": 1, "b": n}]
)
def test_the_fingerprint_follows_data_in_dicts_and_records(form):
    first, same, other = (fingerprint(Holding(form(n))) for n in (2, 2, 3))
    assert first == same != other


def test_final_weights_that_were_deleted_are_written_again():
    train(column(1, 2), folder="run")
    weights = Path("run/model.safetensors")
    before = weights.read_bytes()
    weights.unlink()
    train(column(1, 2), folder="run")
    assert weights.read_bytes() == before


def test_a_second_run_starts_from_the_state_that_the_first_was_given():
    def count(self, epoch):
        self.state["epochs"] += 1

    trainer = assemble(column(1), methods={"fun_per_epoch_b4RunNet": count})
    trainer.state["epochs"] = 10
    trainer.run()
    trainer.run(fresh=True)
    assert trainer.state["epochs"] == 11


def test_a_file_that_a_users_input_cant_find_is_a_data_error():
    with pytest.raises(DataError, match=r"train split.*absent\.csv"):
        train(lambda: Path("absent.csv").read_text(), folder="run")
    assert not Path("run").exists()


def test_the_command_line_trains_a_lazy_layer():
    overrides = ["input=synthetic", "input.shape=[4]", "forward=classification", "output=summary"]
    lazy = ["model=torch.nn:LazyLinear", "model.out_features=10", "optimizer=sgd"]
    ended = modmap("run", write("exp.json", "{}"), *overrides, *lazy)
    assert ended.returncode == 0, ended.stderr
