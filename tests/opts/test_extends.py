from pathlib import Path

import pytest

from tests.opts.examples import probe, received, refusal, resolved, tiny, write_json

WITH_MOMENTUM = tiny(model={"optimizer_py": {"name": "sgd", "lr": 0.5, "momentum": 0.9}})


def child_of(parent, **keys):
    return write_json("child.json", {"extends": write_json("parent.json", parent), **keys})


@pytest.mark.parametrize("adam", ["adam", {"name": "adam"}])
def test_a_new_name_leaves_the_old_options_behind(adam):
    optimizer = resolved(child_of(WITH_MOMENTUM, model={"optimizer_py": adam})).model.optimizer_py
    assert optimizer == resolved(tiny(model={"optimizer_py": "adam"})).model.optimizer_py
    assert "momentum" not in optimizer


@pytest.mark.parametrize("change", [{"lr": 0.1}, {"name": "sgd", "lr": 0.1}, {"args": {"lr": 0.1}}])
def test_changing_one_option_keeps_the_others(change):
    optimizer = resolved(child_of(WITH_MOMENTUM, model={"optimizer_py": change})).model.optimizer_py
    assert (optimizer.name, optimizer.lr, optimizer.momentum) == ("sgd", 0.1, 0.9)


@pytest.mark.parametrize("nothing", [None, "", {"name": None}])
def test_options_do_not_outlive_a_component_that_was_removed(nothing):
    child = child_of(WITH_MOMENTUM, model={"optimizer_py": nothing})
    assert resolved(child, "optimizer=sgd").model.optimizer_py.momentum == 0


def test_a_nested_component_loses_its_options_with_its_name_too():
    update = {"name": "standard", "warmup": 3, "schedule": {"name": "cosine", "final": 0.5}}
    parent = tiny(model={"parameter_update_py": update})
    child = child_of(parent, model={"parameter_update_py": {"schedule": "constant"}})
    update = resolved(child).model.parameter_update_py
    assert (update.warmup, update.schedule) == (3, {"name": "constant"})


def test_mappings_merge_and_lists_replace():
    parent = tiny(user={"a": {"name": "x", "keep": 1}, "sizes": [1, 2, 3]})
    child = child_of(parent, user={"a": {"name": "y"}, "sizes": [4]})
    assert resolved(child).user == {"a": {"name": "y", "keep": 1}, "sizes": [4]}


def test_null_empties_an_inherited_list():
    parent = tiny(callbacks=["missing"], module_maps=["missing.py"])
    opts = resolved(child_of(parent, callbacks=None, module_maps=None))
    assert opts.callbacks == opts.module_maps == []


def test_later_parents_win_and_a_shared_ancestor_counts_once():
    write_json("root.json", tiny(user={"a": "root", "b": "root", "c": "root"}))
    write_json("one.json", {"extends": "root.json", "user": {"a": "one", "b": "one"}})
    write_json("two.json", {"extends": "root.json", "user": {"b": "two"}})
    opts = resolved({"extends": ["one.json", "two.json"]})
    assert opts.user == {"a": "one", "b": "two", "c": "root"}


def test_a_recipe_can_be_extended_by_name():
    opts = resolved({"extends": "quickstart", "model": {"model_name_py": {"layers": 7}}})
    assert (opts.model.model_name_py.name, opts.model.model_name_py.layers) == ("gpt", 7)


def test_a_cycle_a_missing_parent_and_a_wrong_type_are_refused():
    write_json("a.json", {"extends": "b.json"})
    write_json("b.json", {"extends": "a.json"})
    assert "a.json -> b.json -> a.json" in refusal("a.json")
    assert "extends (c.json): no such" in refusal(write_json("c.json", {"extends": "d.json"}))
    assert "give a file" in refusal({"extends": 3})
    assert "only a file or a dict" in refusal(tiny(), "extends=a.json")


def test_a_parents_path_is_the_same_from_any_directory_and_through_a_link(monkeypatch):
    def init_model(self, *, data: Path):
        return data

    top, parent = Path.cwd(), probe(init_model)
    parent["model"]["model_name_py"] = {"name": "probe", "data": "../data"}
    write_json("project/common/parent.json", parent)
    write_json("project/a/b/exp.json", {"extends": "../../common/parent.json"})
    Path("link").symlink_to("project/a/b")
    found = [received("project/a/b/exp.json"), received("link/exp.json")]
    monkeypatch.chdir("project/a")
    found.append(received("b/exp.json"))
    assert found == [top / "project/data"] * 3
    assert received("b/exp.json", "model.data=here") == top / "project/a/here"


def test_the_run_folder_is_not_inherited_and_starts_from_the_working_directory():
    parent = write_json("sub/parent.json", tiny(output={"folder": "mine"}))
    assert resolved(parent).output.folder == str(Path.cwd() / "mine")
    child = write_json("sub/child.v2.json", {"extends": "parent.json"})
    assert resolved(child).output.folder == str(Path.cwd() / "runs/child.v2")


def test_a_dicts_run_folder_follows_its_content_not_its_order():
    folder = resolved(tiny()).output.folder
    assert Path(folder).parent == Path.cwd() / "runs"
    assert resolved(dict(reversed(tiny().items()))).output.folder == folder
    assert resolved(tiny(seed=1)).output.folder != folder
