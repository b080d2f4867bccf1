"""`registry`, `ComponentRegistry`, `get_object` and `ComponentFactory`."""

import functools

import pytest
import torch
from torch import nn

from tests.opts.examples import received, tiny
from tests.support import ROOT, write
from trainer import (
    BaseTrainer,
    ComponentFactory,
    ComponentRegistry,
    get_object,
    registerModuleMap,
    registry,
)

FOLDERS = {
    "optimizer": "optimizers",
    "scheduler": "schedules",
    "dataset": "inputs",
    "model": "models",
    "data_collator": "collators",
    "loss_function": "losses",
    "metric": "meters",
    "callback": "callbacks",
    "algorithm": "algorithms",
}


@pytest.mark.parametrize("kind", [*FOLDERS, "trainer_module"])
@pytest.mark.parametrize("is_new", [True, False])
def test_register_get_list_and_their_errors(kind, is_new):
    door = ComponentRegistry() if is_new else registry
    register, get, names = (getattr(door, n) for n in (kind, f"get_{kind}", f"list_{kind}s"))
    before = names()
    assert (before == []) == is_new

    class First: ...

    class Second: ...

    assert register("first")(First) is First and sorted(names()) == sorted([*before, "first"])
    whole = {"trainer_cls": First, "args_cls": None, "required_kwargs": {}}
    assert get("first") == (whole if kind == "trainer_module" else First)
    with pytest.raises(ValueError, match=f"{kind} 'frist'.*Did you mean 'first'.*Available.*first"):
        get("frist")
    with pytest.raises(ValueError, match="already registered"):
        register("first")(Second)
    assert ("first" in getattr(registry, f"list_{kind}s")()) != is_new


@pytest.mark.parametrize("value", ["Net", "make", "lambda: {}", "functools.partial(make, 1)"])
def test_the_same_definition_run_again_replaces_itself(value):
    cell = f"class Net: ...\ndef make(): ...\nmade = registry.model('net')({value})"
    notebook = {"__name__": "notebook", "registry": registry, "functools": functools}
    for _ in range(2):
        exec(cell, notebook)
        assert registry.get_model("net") is notebook["made"]


def test_another_lambda_is_not_the_same_definition():
    registry.metric("one")(lambda prediction, target: 1)
    with pytest.raises(ValueError, match="already registered"):
        registry.metric("one")(lambda prediction, target: 2)


@pytest.mark.parametrize("is_registered_first", [True, False])
def test_a_cell_with_its_own_registry_can_be_run_again(is_registered_first):
    notebook = {"__name__": "notebook", "new": ComponentRegistry, "register": registerModuleMap}
    for answer, extra in ((1, "mine.scheduler('mlp')(abs)\nmine.metric('kept')(max)"), (2, "")):
        lines = ["register(mine)", f"@mine.model('net')\ndef net(): return {answer}\n{extra}"]
        exec("\n".join(["mine = new()", *lines[:: 1 if is_registered_first else -1]]), notebook)
        assert received(tiny(), "model=net") == answer
    assert registry.get_metric("kept") is max and issubclass(registry.get_model("mlp"), nn.Module)


@pytest.mark.parametrize("name", ["", "a/b", "a:b", "a.py"])
def test_a_name_that_opts_could_not_give_is_refused(name):
    with pytest.raises(ValueError, match="couldn't name"):
        registry.model(name)


def test_a_decorator_without_its_name_says_so():
    with pytest.raises(TypeError, match=r'@registry.model\("name"\)'):
        registry.model(nn.Linear)


def test_get_object_serves_any_mapping():
    sizes = {"small": 0, "large": 9}
    assert get_object(sizes, "small", "size", lambda: list(sizes)) == 0
    with pytest.raises(ValueError, match=r"size 'larg'. Did you mean 'large'.*large, small"):
        get_object(sizes, "larg", "size", lambda: list(sizes))


@pytest.mark.parametrize("kind", FOLDERS)
def test_every_built_in_comes_through_the_door_of_its_kind(kind):
    names = sorted(file.stem for file in ROOT.glob(f"module_maps/{FOLDERS[kind]}/[!_]*.py"))
    assert sorted(getattr(registry, f"list_{kind}s")()) == names
    for name in names:
        found = getattr(registry, f"get_{kind}")(name)
        assert callable(found)
        assert kind != "model" or (issubclass(found, nn.Module) and hasattr(found, "create"))


def test_built_ins_work_as_they_come():
    assert registry.get_trainer_module("base")["trainer_cls"] is BaseTrainer
    assert registry.get_loss_function("mse")()(torch.ones(1), torch.full((1,), 4.0)) == 9
    assert registry.get_data_collator("padding")([[1], [2, 3]]).tolist() == [[1, 0], [2, 3]]
    model, make = nn.Linear(1, 1), registry.get_optimizer("sgd")
    for given in (model, model.parameters()):
        made = make(given, lr=0.5, groups=[{"pattern": "*", "lr": 0.25}])
        assert [(group["lr"], group["params"]) for group in made.param_groups] == [
            (0.25, list(model.parameters()))
        ]
    with pytest.raises(ValueError, match="momentum"):
        make(model, momentun=0.5)
    with pytest.raises(ValueError, match="groups"):
        make([{"params": [model.weight]}])


def test_a_user_may_shadow_a_built_in():
    registry.model("resnet")(nn.Linear)
    assert registry.get_model("resnet") is nn.Linear and registry.list_models().count("resnet") == 1


def test_create_model():
    model = ComponentFactory.create_model("resnet", "34", num_classes=3, width=2)
    assert [len(getattr(model, f"layer{n}")) for n in (1, 2, 3, 4)] == [3, 4, 6, 3]
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 3)
    with pytest.raises(ValueError, match=r"no preset '81'.*18, 34"):
        ComponentFactory.create_model("resnet", "81")

    @registry.model("mine")
    class Mine:
        create = staticmethod(lambda name, **kwargs: (name, kwargs))

    assert ComponentFactory.create_model("mine", "a/b", size=2) == ("a/b", {"size": 2})
    registry.model("bare")(nn.Linear)
    with pytest.raises(ValueError, match="no method create"):
        ComponentFactory.create_model("bare", "x")


def test_create_dataset_holds_rows_out_of_a_table_by_its_seed():
    write("rows.csv", "x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(50)))

    def made(split, seed):
        return ComponentFactory.create_dataset("table", "rows.csv", split, seed, target="y")

    assert (len(made("train", 1)), len(made("test", 1))) == (40, 10)
    first, again, other = (made("test", seed).tensors[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_create_dataset():
    registry.dataset("mine")(dict)
    made = ComponentFactory.create_dataset("mine", "a", "test", size=1)
    assert made == {"dataset_name": "a", "split": "test", "seed": 42, "size": 1}
    assert len(ComponentFactory.create_dataset("synthetic", "tokens", "val", val_size=5)) == 5
    write("book.txt", "abc" * 100)
    inputs, _ = ComponentFactory.create_dataset("text", "book.txt", "train", context=4)[0]
    assert inputs.tolist() == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="Did you mean 'train'"):
        ComponentFactory.create_dataset("synthetic", "tokens", "trian")


def test_create_callback_with_a_preset_that_a_mapping_brings():
    write("presets/early_stopping/calm.json", '{"patience": 9, "min_delta": 0.5}')
    script = {"register": registerModuleMap, "__file__": write("script.py", "")}
    exec("register({})", script)
    assert ComponentFactory.create_callback("early_stopping/calm").patience == 9
    assert ComponentFactory.create_callback("early_stopping/calm", patience=2).patience == 2
    with pytest.raises(ValueError, match="no preset 'clam'"):
        ComponentFactory.create_callback("early_stopping/clam")
    with pytest.raises(ValueError, match=r"mode.*'mx'"):
        ComponentFactory.create_callback("early_stopping", mode="mx")
    registry.callback("mine")(dict)
    assert ComponentFactory.create_callback("mine", live=print) == {"live": print}


def test_create_trainer_config():
    wanted = {"model": "REQUIRED", "steps": 3, "none": None, "path": str, "sizes": list[int]}
    registry.trainer_module("mine", args_cls=dict, required_kwargs=wanted)(list)
    create = ComponentFactory.create_trainer_config
    assert create("mine", model=None, other=1) == (
        list,
        dict,
        {"model": None, "steps": 3, "none": None},
    )
    assert create("mine", model=1, steps=0, path="p")[2] == {
        "model": 1,
        "steps": 0,
        "none": None,
        "path": "p",
    }
    with pytest.raises(ValueError, match="'model'"):
        create("mine", steps=1)
