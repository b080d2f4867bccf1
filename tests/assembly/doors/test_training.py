"""Components of all ten kinds train from an opts file, as a plain loop of them would."""

import importlib
import runpy
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from tests.opts.examples import refusal, resolved, tiny, write_json
from tests.support import write
from trainer import get_trainer, load_run, read_metrics, registry

PARTS = """
import torch
from torch import nn
from trainer import Algorithm, BaseTrainer, ComponentRegistry, registerModuleMap, registry
{opening}

@door.dataset("ramp")
class Ramp(torch.utils.data.Dataset):
    def __init__(self, dataset_name, split, seed):
        self.size = {{"train": 4, "test": 3}}[split]
        self.slope = float(dataset_name) + seed
    def __len__(self): return self.size
    def __getitem__(self, i): return {{"x": float(i), "y": self.slope * i}}

@door.data_collator("columns")
class Columns:
    def __init__(self, shift: float): self.shift = shift
    def __call__(self, samples):
        return [torch.tensor([[each[key] + self.shift] for each in samples]) for key in "xy"]

@door.model("ramp")
class Maker:
    @staticmethod
    def create(model_name, start: float = 0.0):
        model = getattr(nn, model_name)(1, 1, bias=False)
        nn.init.constant_(model.weight, start)
        return model

@door.loss_function("scaled")
class Scaled(nn.Module):
    def __init__(self, by: float):
        super().__init__()
        self.by = by
    def forward(self, prediction, target): return self.by * (prediction - target).square().mean()

door.optimizer("plain")(torch.optim.SGD)

@door.scheduler("decay")
def decay(optimizer, gamma: float):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma)

@door.metric("total")
def total(prediction, target): return prediction.sum().item()

@door.callback("tag")
class Tag:
    def __init__(self, value: int): self.value = value
    def on_step(self, trainer): trainer.log(tag=self.value)

@door.algorithm("lift")
class Lift(Algorithm):
    def __init__(self, by: float): self.by = by
    def on_batch(self, trainer, batch): return batch[0], batch[1] + self.by

@door.trainer_module("marked")
class Marked(BaseTrainer):
    def assembleAllOutputs(self): return {{"ranks": self.world_size, "metrics": self.metrics}}
"""
OPTS = {
    "_trainer_": "marked",
    "seed": 1,
    "input": {
        "input_name_py": {
            "name": "ramp",
            "dataset_name": "2",
            "collate": {"name": "columns", "shift": 0.5},
        }
    },
    "model": {
        "model_name_py": {"name": "ramp", "model_name": "Linear", "start": 0.25},
        "forward_pass_py": {"name": "supervised", "loss": {"name": "scaled", "by": 0.5}},
        "optimizer_py": "plain/slow",
        "parameter_update_py": {"name": "standard", "schedule": {"name": "decay", "gamma": 0.5}},
    },
    "algorithms": [{"name": "lift", "by": 1}],
    "callbacks": [{"name": "tag", "value": 7}],
    "epoch_iter": {"num_epochs": 3, "global_batch_size": 4},
    "distributed": {"num_gpus": 0},
    "output": {"meters": ["total"], "log_every_steps": 1},
}
GLOBAL, NEW = "door = registry", "door = ComponentRegistry()\nregisterModuleMap(door)"


def write_parts(opening):
    write("lib/presets/plain/slow.yaml", "lr: 0.1")
    return write("lib/parts.py", PARTS.format(opening=opening))


def assert_trained(result, ranks=1):
    x, weight = torch.arange(4.0) + 0.5, 0.25
    y = 3 * torch.arange(4.0) + 0.5 + 1
    for step in range(3):
        weight -= 0.1 * 0.5**step * ((weight * x - y) * x).mean().item()
    assert load_file("runs/exp/model.safetensors")["weight"].item() == pytest.approx(weight)
    assert result["metrics"]["test_total"] == pytest.approx(weight * 4.5)
    assert result["ranks"] == ranks and read_metrics("runs/exp")[0]["tag"] == 7


@pytest.mark.parametrize("opening", [GLOBAL, NEW])
def test_decorators_that_the_script_ran(opening):
    runpy.run_path(write_parts(opening))
    assert_trained(get_trainer(write_json("exp.json", OPTS)).run())


@pytest.mark.parametrize(
    ("opening", "reference"),
    [(GLOBAL, "lib/parts.py"), ("door = ComponentRegistry()", "lib/parts.py:door")],
)
def test_decorators_in_a_map_that_the_opts_name(opening, reference):
    write_parts(opening)
    assert_trained(get_trainer(write_json("exp.json", OPTS | {"module_maps": [reference]})).run())
    assert isinstance(load_run("runs/exp").model, torch.nn.Linear)


def test_launched_ranks_find_what_the_script_a_map_of_the_opts_and_a_package_bring(
    install, monkeypatch, request
):
    write_parts(GLOBAL)
    write("lib/presets/standard/mine.yaml", "warmup: 0")
    monkeypatch.syspath_prepend("lib")
    monkeypatch.delitem(sys.modules, "parts", raising=False)
    importlib.import_module("parts")
    request.addfinalizer(lambda: sys.modules.pop("parts"))
    # A lambda can't be sent, so each rank must find these two by itself.
    install("brought", "MAP = {'one': lambda prediction, target: 1}", mine="brought:MAP")
    write("two.py", "from trainer import registry\nregistry.metric('two')(lambda a, b: 2)")
    opts = write_json("exp.json", OPTS | {"module_maps": ["two.py"]})
    overrides = ["distributed.num_cpus=2", "update=standard/mine", "output.meters=[total,one,two]"]
    result = get_trainer(opts, overrides).run()
    assert_trained(result, ranks=2)
    assert (result["metrics"]["test_one"], result["metrics"]["test_two"]) == (1, 2)


def test_what_a_map_of_the_opts_registers_leaves_no_trace_in_the_next_experiment():
    source = """
        from torch import nn
        from trainer import registry
        registry.model("mlp")(lambda hidden: nn.Linear({}, 1))
        registry.model("only_here")(nn.Linear)
    """
    first = get_trainer(tiny(module_maps=[write("a/one.py", source.format(3))]))
    second = get_trainer(tiny(module_maps=[write("b/two.py", source.format(5))]))
    assert (first.init_model().in_features, second.init_model().in_features) == (3, 5)
    assert "dropout" in resolved(tiny())["model"]["model_name_py"]
    assert "no module map has 'only_here'" in refusal(tiny(), "model=only_here")


def test_a_function_may_make_a_callback_or_an_algorithm():
    steps = []

    @registry.callback("note")
    def note(times: int):
        return SimpleNamespace(on_step=lambda trainer: steps.append(times * trainer.step))

    registry.algorithm("three")(lambda: SimpleNamespace(on_length=lambda trainer, steps: 3))
    get_trainer(tiny(algorithms=["three"], callbacks=[{"name": "note", "times": 2}])).run()
    assert steps == [2, 4, 6]
    registry.callback("deaf")(lambda: SimpleNamespace(on_stpe=print))
    with pytest.raises(ValueError, match="Did you mean 'on_step'"):
        get_trainer(tiny(callbacks=["deaf"])).run()


def test_a_decorated_name_of_another_kind_is_refused_as_such():
    registry.metric("mine")(lambda prediction, target: 0)
    assert "'mine' is a meter, not a model" in refusal(tiny(), "model=mine")


@pytest.mark.parametrize("point", ["brought:door", "brought"])
def test_a_package_brings_them_through_an_entry_point(install, point):
    write("site/presets/plain/slow.yaml", "lr: 0.1")
    opening = "door = ComponentRegistry()" if ":" in point else GLOBAL
    install("brought", PARTS.format(opening=opening), mine=point)
    assert_trained(get_trainer(write_json("exp.json", OPTS)).run())


def test_a_packages_mapping_has_presets_and_shadows_only_built_ins(install):
    write("site/presets/sgd/fast.yaml", "lr: 9")
    install("brought", "import torch\nMAP = {'sgd': torch.optim.Adamax}", mine="brought:MAP")
    model = torch.nn.Linear(1, 1)
    made = get_trainer(tiny(), ["optimizer=sgd/fast"]).gen_optimizer_fun(model)
    assert type(made) is torch.optim.Adamax and made.defaults["lr"] == 9
    registry.optimizer("sgd")(torch.optim.Rprop)
    assert type(get_trainer(tiny()).gen_optimizer_fun(model)) is torch.optim.Rprop


@pytest.mark.parametrize(
    ("source", "message"), [("import absent_thing", "absent_thing"), ("MAP = 3", "neither")]
)
def test_a_broken_entry_point_is_named(install, source, message):
    install("brought", source, mine="brought:MAP")
    assert "mine = brought:MAP" in (text := refusal(tiny())) and message in text
