import copy
import json

import pytest
import torch

from tests.opts.examples import refusal, tiny
from tests.support import write
from trainer import (
    BaseTrainer,
    OptsError,
    constructTrainerClass,
    get_trainer,
    overrideAdditionalMethods,
    registerModuleMap,
)

OVERRIDE = """
    from os.path import join

    def assembleAllOutputs(self, *, tag: str = "mine"):
        return self.replaced("assembleAllOutputs")() | {"tag": tag, "added": self.added()}

    def added(self):
        return _private()

    def _private():
        return 7
"""


def with_override():
    return tiny(model={"additional_override_py": write("extra.py", OVERRIDE)})


def test_assembly_gives_a_new_subclass_and_changes_neither_argument():
    opts = with_override()
    opts_before, base_before = copy.deepcopy(opts), dict(vars(BaseTrainer))
    first, second = (constructTrainerClass(BaseTrainer, opts) for _ in range(2))
    assert first is not second and first.__bases__ == (BaseTrainer,)
    assert (opts, dict(vars(BaseTrainer))) == (opts_before, base_before)


def test_the_class_remembers_its_opts_and_refuses_others():
    opts = tiny()
    cls = constructTrainerClass(BaseTrainer, opts)
    assert cls().opts == cls(opts).opts == cls(cls.opts).opts
    opts["seed"] = 5
    assert cls().opts.seed == 0
    with pytest.raises(OptsError, match="seed: 0 -> 5"):
        cls(opts)
    with pytest.raises(OptsError, match="constructTrainerClass"):
        BaseTrainer(opts)


def test_an_override_replaces_and_adds_and_the_next_experiment_has_no_trace_of_it():
    first = get_trainer(with_override(), ["override.tag=x"])
    second = get_trainer(tiny())
    results = first.run(), second.run()
    assert results[0] == results[1] | {"tag": "x", "added": 7}
    assert set(results[1]) == {"step", "metrics"}
    assert not any(hasattr(first, name) for name in ("join", "_private"))
    assert not hasattr(second, "added")
    with pytest.raises(AttributeError, match="replaced no method"):
        second.replaced("assembleAllOutputs")


def test_an_override_comes_after_the_stage_that_it_replaces():
    registerModuleMap(
        {
            "inner": {"init_model": lambda self, *, width=1: width},
            "outer": {"init_model": lambda self: [self.replaced("init_model")()]},
        }
    )
    overrides = ["model=inner", "model.width=4", "override=outer"]
    assert get_trainer(tiny(), overrides).init_model() == [4]


def test_the_override_pass_changes_nothing_the_second_time():
    opts = with_override()
    assembled = constructTrainerClass(BaseTrainer, opts)
    before = dict(vars(assembled))
    assert overrideAdditionalMethods(assembled, opts) is assembled
    assert overrideAdditionalMethods(assembled, assembled.opts) is assembled
    assert dict(vars(assembled)) == before


def test_the_override_pass_works_alone_on_a_plain_class():
    class Plain:
        def assembleAllOutputs(self):
            return {"plain": True}

    opts = {"model": {"additional_override_py": write("extra.py", OVERRIDE)}}
    result = overrideAdditionalMethods(Plain, opts)().assembleAllOutputs()
    assert result == {"plain": True, "tag": "mine", "added": 7}
    assert Plain().assembleAllOutputs() == {"plain": True}
    assert overrideAdditionalMethods(Plain, {}) is Plain


def test_a_base_of_ones_own_needs_only_the_stages_that_it_lacks():
    class Own:
        def __init__(self, label):
            self.label = label

        def get_input_dataset(self, split): ...
        def gen_forward_pass_builder_fun(self, model, is_train): ...
        def gen_optimizer_fun(self, model): ...

    registerModuleMap({"net": {"init_model": lambda self, *, n=1: self.label * n}})
    cls = constructTrainerClass(Own, {"model": {"model_name_py": {"name": "net", "n": 2}}})
    assert cls("a").init_model() == "aa"
    assert [name for name in dir(cls) if name[0] != "_" and not hasattr(Own, name)] == [
        "init_model"
    ]
    with pytest.raises(OptsError, match=r"^model\.model_name_py: is required"):
        constructTrainerClass(Own, {})


def test_a_subclass_named_in_the_opts_supplies_a_stage_and_trains():
    write(
        "own.py",
        """
        from torch import nn
        from trainer import BaseTrainer

        class Own(BaseTrainer):
            def init_model(self):
                return nn.Sequential(nn.Flatten(), nn.Linear(3, 10))
        """,
    )
    trainer = get_trainer(tiny(_trainer_="own.py:Own"), ["model=null", "input.shape=[3]"])
    assert trainer.run()["step"] == 2
    assert isinstance(trainer.model, torch.nn.Sequential)
    assert "must be a subclass of BaseTrainer" in refusal(tiny(_trainer_="torch.nn:Linear"))


def test_the_saved_opts_repeat_the_experiment_from_another_directory(monkeypatch):
    write("project/extra.py", OVERRIDE)
    file = write("project/exp.json", json.dumps(tiny(model={"additional_override_py": "extra.py"})))
    first = get_trainer(file, ["seed=3", "update=standard", "update.schedule=cosine"])
    result = first.run()
    monkeypatch.chdir("project")
    again = get_trainer(first.folder / "opts.json", ["output.folder=again"])
    assert again.run() == result
    torch.testing.assert_close(again.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


MODEL = "def init_model(self): pass\n"
FORWARD = "def gen_forward_pass_builder_fun(self, model, is_train): pass\n"


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("model", "x = 1", "must define init_model(self)"),
        ("model", "class Net: pass", "add its name: ...:Net"),
        ("model", "def init_modle(self): pass", "Did you mean init_model"),
        ("model", "def init_model(): pass", "should be init_model(self)"),
        ("model", "def init_model(self, width=3): pass", "options go after a `*`"),
        ("model", "init_model = 3", "must be a plain function"),
        ("model", MODEL + "def fun_per_epoch_b4Runnet(self, epoch): pass", "never be called"),
        ("model", MODEL + "def checkpoint(self): pass", "belongs in an override module"),
        ("model", FORWARD, "is a forward pass, not a model"),
        ("forward", FORWARD + "def export_model(self): pass", "belongs in a model or an override"),
        ("forward", FORWARD.replace("model, is_train", "is_train, model"), "should be"),
        ("optimizer", "def gen_optimizer_fun(self): pass", "gen_optimizer_fun(self, model)"),
        ("override", "def run_testing_nets(self, split): pass", "Did you mean run_testing_net"),
        ("override", "def Checkpoint(self): pass", "Did you mean checkpoint"),
        ("override", "def run_training_net(self): pass", "run_training_net(self, batches)"),
        ("override", "def step(self): pass", "is an attribute"),
        ("override", "def model(self): pass", "is an attribute"),
        ("override", "x = 1", "at least one public function"),
        ("output.meters", "class Mine:\n def update(self): pass", "merge, compute"),
        ("callbacks", "class Mine:\n def on_stepp(self): pass", "Did you mean 'on_step'"),
        ("callbacks", "class A: pass\nclass B: pass", "add :NAME"),
    ],
)
def test_a_module_that_breaks_its_contract_is_refused(key, source, message):
    write("mine.py", source)
    problem = refusal(tiny(), f"{key}=mine.py")
    assert message in problem and "(command line)" in problem


def test_one_file_may_hold_several_stages_of_which_some_are_not_named():
    write(
        "mine.py",
        """
        import torch

        def get_input_dataset(self, split): pass
        def get_model_input_fun(self, dataset): return "unused"

        @torch.no_grad()
        def init_model(self, *, width: int = 1): return width

        def gen_optimizer_fun(self, model, *, lr: float): return lr
        """,
    )
    overrides = ["model=mine.py", "model.width=2", "optimizer=mine.py", "optimizer.lr=3"]
    trainer = get_trainer(tiny(), overrides)
    assert (trainer.init_model(), trainer.gen_optimizer_fun(None)) == (2, 3.0)
    assert trainer.get_model_input_fun(None) != "unused"
