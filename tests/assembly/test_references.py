import importlib
import pickle
import sys
from pathlib import Path

import pytest

from tests.opts.examples import received, refusal, resolved, tiny, write_json
from tests.support import write
from trainer import registerModuleMap

STAGE = """
    def init_model(self, *, width: int = 1, depth: int = 1):
        return width, depth
"""


@pytest.mark.parametrize(
    "name",
    [
        "wide",
        "wide/big",
        "nets.wide",
        "nets.wide/big",
        "nets.wide:init_model",
        "nets:wide",
        "nets/wide.py",
        "nets/wide.py/big",
        "./nets/wide.py:init_model",
    ],
)
def test_every_form_of_reference_finds_the_stage_also_from_the_saved_opts(name):
    write("project/nets/__init__.py", "from . import wide")
    write("project/nets/wide.py", STAGE)
    write("project/nets/presets/wide/big.yaml", "width: 9")
    opts = tiny(model={"model_name_py": {"name": name, "depth": 3}})
    if name.startswith("wide"):
        opts["module_maps"] = ["nets"]
    file, expected = write_json("project/exp.json", opts), (9 if "big" in name else 1, 3)
    assert received(file) == expected
    assert received(write_json("runs/a/opts.json", resolved(file))) == expected


def test_a_project_may_lie_in_a_folder_that_is_named_like_a_python_file():
    write("chat.py/net.py", STAGE)
    saved = write_json("opts.json", resolved(tiny(), "model=chat.py/net.py", "model.width=2"))
    assert received(saved) == (2, 1)


def test_precedence_is_default_preset_parent_file_command_line():
    write("net.py", "def init_model(self, *, a=0, b=0, c=0, d=0, e=0): return a, b, c, d, e")
    write("presets/net/big.json", '{"b": 1, "c": 1, "d": 1, "e": 1}')
    model = {"name": "net.py/big", "c": 2, "d": 2, "e": 2}
    write_json("parent.json", tiny(model={"model_name_py": model}))
    child = {"extends": "parent.json", "model": {"model_name_py": {"d": 3, "e": 3}}}
    assert received(write_json("child.json", child), "model.e=4") == (0, 1, 2, 3, 4)


def test_a_newly_named_preset_outranks_inherited_options_and_keeps_the_rest():
    saved = write_json("opts.json", resolved(tiny(), "model=resnet/18", "model.width=8"))
    model = resolved(saved, "model=resnet/50").model.model_name_py
    assert (model.blocks, model.bottleneck, model.width) == ([3, 4, 6, 3], True, 8)


def test_an_unknown_preset_lists_the_real_ones():
    problem = refusal(tiny(), "model=resnet/81")
    assert "no preset '81'" in problem and "18, 34, 50, 101, 152" in problem


def test_a_fault_in_a_preset_names_the_preset():
    write("net.py", STAGE)
    write("presets/net/big.yaml", "widht: 9")
    assert "widht (preset net/big)" in refusal(tiny(), "model=net.py/big")


def test_a_map_can_add_a_preset_to_a_built_in():
    write("maps/mine.py", "\n")
    write("maps/presets/resnet/tiny.yaml", "width: 4")
    opts = resolved(tiny(module_maps=["maps/mine.py"]), "model=resnet/tiny")
    assert opts.model.model_name_py.width == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=resnt", "Did you mean 'resnet'"),
        ("model=adam", "'adam' is an optimizer, not a model"),
        ("model=torch.optim:Adam", "is an optimizer, not a model"),
        ("model=torch.nn:L1Loss", "is a loss, not a model"),
        ("model=module_maps.optimizers.adam", "is an optimizer, not a model"),
        ("optimizer=torch.nn:Linear", "is a model, not an optimizer"),
        ("forward=torch.nn:L1Loss", "`loss` option"),
        ("output.meters=[cosine]", "not a meter"),
        ("optimizer=torch.optim:RMSProp", "Did you mean 'RMSprop'"),
        ("model=no_such_package.net", "no module 'no_such_package'"),
        ("model=missing.py", "no such file"),
        pytest.param(f"model={'a' * 300}.py", "no such file", id="long file"),
        pytest.param(f"model={'a' * 300}:Net", "no module", id="long module"),
        ("model=:Net", "not an import path"),
        ("model=math:pi", "must define init_model(self)"),
        ("module_maps=[math:pi]", "is neither"),
    ],
)
def test_a_wrong_reference_is_refused(override, message):
    assert message in refusal(tiny(), override)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
@pytest.mark.parametrize("name", ["net.py", "net:Net"])
def test_a_failing_import_shows_its_own_traceback(name, line, message):
    write("net.py", f"x = 1\n{line}\n")
    problem = refusal(tiny(), f"model={name}")
    assert 'net.py", line 2' in problem and message in problem
    assert "importing.py" not in problem and "importlib" not in problem


def test_two_projects_with_the_same_file_names_do_not_mix():
    for project in ("one", "two"):
        write(f"{project}/sizes.py", f"NAME = {project!r}")
        write(f"{project}/net.py", "import sizes\ndef init_model(self): return sizes.NAME")
    names = [received(tiny(), f"model={project}/net.py") for project in ("one", "two", "one")]
    assert names == ["one", "two", "one"]


@pytest.mark.parametrize("holder", ["script", "map"])
def test_a_module_that_the_script_imported_survives_the_next_assembly(holder, monkeypatch, request):
    write("net.py", STAGE)
    write("scripts_own.py", "class Net: pass")
    resolved(tiny(), "model=net.py")
    own = importlib.import_module("scripts_own")
    request.addfinalizer(lambda: sys.modules.pop("scripts_own", None))
    if holder == "map":
        registerModuleMap({"own": own.Net})
    else:
        monkeypatch.setattr(sys.modules["__main__"], "Net", own.Net, raising=False)
    resolved(tiny(), "model=net.py")
    assert pickle.loads(pickle.dumps(own.Net)) is own.Net


def test_an_edited_file_is_read_again():
    for value in (1, 2):
        write("net.py", f"def init_model(self): return {value}")
        assert received(tiny(), "model=net.py") == value


@pytest.mark.parametrize("name", ["trainer", "torch", "json", "module_maps", "my-net"])
def test_a_stage_file_may_have_any_name(name):
    before = sys.modules.get(name)
    write("sibling.py", "VALUE = 7")
    write(f"{name}.py", "from sibling import VALUE\ndef init_model(self): return VALUE")
    assert received(tiny(), f"model={name}.py") == 7
    assert before is None or sys.modules[name] is before


def test_a_file_in_a_package_can_use_relative_imports():
    write("src/shop/__init__.py", "")
    write("src/shop/sizes.py", "VALUE = 7")
    write("src/shop/net.py", "from .sizes import VALUE\ndef init_model(self): return VALUE")
    assert received(tiny(), "model=src/shop/net.py") == 7


def test_import_paths_make_a_folder_importable():
    write("src/far.py", "def make(): return 7")
    assert received(tiny(import_paths=["src"]), "model=far:make") == 7
    assert str(Path("src").absolute()) in sys.path
    assert "no module 'far'" in refusal(tiny(), "model=far:make")
