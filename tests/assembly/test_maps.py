from types import ModuleType, SimpleNamespace

import pytest

import trainer
from tests.opts.examples import received, refusal, tiny
from tests.support import ROOT, write
from trainer import MODULE_MAPS, getClassFromModule, getModule, registerModuleMap


def stage(value):
    return SimpleNamespace(init_model=lambda self: value)


def test_maps_are_searched_in_order_and_the_built_in_one_last():
    module = ModuleType("mine")
    module.mlp, module.own = stage("second"), stage("own")
    first = {"mlp": stage("first")}
    for module_map in (first, module, first):
        registerModuleMap(module_map)
    assert [first, module] == MODULE_MAPS
    assert received(tiny(model={"model_name_py": "mlp"})) == "first"
    assert received(tiny(), "model=own") == "own"


def test_getting_a_module_and_a_class_from_it():
    registerModuleMap({"shapes": SimpleNamespace(Square=int)})
    assert getClassFromModule("shapes", "Square") is int
    assert getModule("sgd").__name__ == "module_maps.optimizers.sgd"
    assert getModule("missing") is getClassFromModule("missing", "Square") is None
    with pytest.raises(AttributeError, match="Circle"):
        getClassFromModule("shapes", "Circle")


def test_only_a_module_or_a_mapping_is_a_map():
    with pytest.raises(TypeError, match="module or a mapping"):
        registerModuleMap("my_map.py")


def test_the_maps_of_the_opts_come_first_and_count_for_one_assembly():
    write("my_map.py", "def own(): return 'file'\ndef only(): pass")
    registerModuleMap({"own": stage("registered")})
    assert received(tiny(module_maps=["my_map.py"]), "model=own") == "file"
    assert received(tiny(), "model=own") == "registered"
    assert "no module map has 'only'" in refusal(tiny(), "model=only")


def test_running_a_cell_again_replaces_its_entries_and_no_others():
    notebook = {"__name__": "notebook", "register": registerModuleMap, "stage": stage}
    exec("register({'a': stage(1), 'b': stage('kept')})", notebook)
    registerModuleMap({"a": stage("later")})
    for value in (2, 3):
        exec(f"register({{'a': stage({value})}})", notebook)
        assert received(tiny(), "model=a") == value
    assert received(tiny(), "model=b") == "kept"
    assert len(MODULE_MAPS) == 3


def test_within_one_script_the_first_map_wins():
    script = {"__name__": "script", "register": registerModuleMap, "stage": stage}
    exec("register({'a': stage(1)})\nregister({'a': stage(2)})", script)
    assert received(tiny(), "model=a") == 1


def test_no_two_built_ins_share_a_name():
    names = [file.stem for file in ROOT.glob("module_maps/*/[!_]*.py")]
    assert len(names) == len(set(names)) > 0


def test_every_public_name_can_be_imported():
    assert [name for name in trainer.__all__ if not hasattr(trainer, name)] == []
    assert not hasattr(trainer, "missing")
