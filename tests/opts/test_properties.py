"""References, overrides and merging, on generated opts, against models written from the manual."""

import json
import os
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainer import OptsError
from trainer.opts.load import load_opts
from trainer.opts.reference import Reference
from trainer.opts.tree import Source

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
HERE = Source("opts", Path("/project/mes données.py"))

words = st.text("abé_1", min_size=1, max_size=3)
file_names = st.text("ab é.-:", min_size=1, max_size=4).map("x{}".format)
folders = st.lists(file_names | st.sampled_from(["..", ".", "lib.py"]), max_size=2)
attributes = st.none() | st.lists(words, min_size=1, max_size=2).map(".".join)
presets = st.none() | st.lists(words | st.just("0.5"), min_size=1, max_size=2).map("/".join)


def spelt(target, attribute, preset):
    return target + (f":{attribute}" if attribute else "") + (f"/{preset}" if preset else "")


@seeded
@given(st.lists(words, min_size=1, max_size=3).map(".".join), attributes, presets)
def test_a_name_comes_apart_into_what_it_was_made_of(target, attribute, preset):
    text = spelt(target, attribute, preset)
    assert Reference.parse(f" {text}\t", HERE) == Reference(target, attribute, preset)


@seeded
@given(folders, file_names, st.sampled_from([".py", ".PY"]), attributes, presets)
def test_a_file_comes_apart_into_what_it_was_made_of(folders, stem, suffix, attribute, preset):
    file = "/".join([*folders, stem + suffix])
    expected = Reference(os.path.normpath(HERE.folder / file), attribute, preset, is_file=True)
    assert Reference.parse(spelt(file, attribute, preset), HERE) == expected


@seeded
@given(st.lists(st.sampled_from([*"a./: \n~é", ".py", ".PY", ".."]), max_size=8).map("".join))
def test_any_reference_once_saved_means_the_same_from_another_folder(text):
    reference = Reference.parse(text, HERE)
    assert Reference.parse(str(reference), Source("saved", Path("/runs/a"))) == reference


keys = st.sampled_from(["a", "b", "name", "args"])
scalars = st.sampled_from([None, True, 0, -3, 1e-4, "", "x", "no", "007", "é, 1: {"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
mappings = st.dictionaries(keys, values, max_size=3)


def same(one, other):
    """Unlike ==, it tells 1 from 1.0 and true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def loaded(*layers, overrides=()):
    """The layers as parent files, oldest first."""
    for number, layer in enumerate(layers):
        Path(f"{number}.json").write_text(json.dumps(layer))
    parents = [f"{number}.json" for number in range(len(layers))]
    return load_opts({"extends": parents, "output": {"folder": "run"}}, overrides).plain()


def overlaid(lower, upper):
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: overlaid(lower.get(key), value) for key, value in upper.items()}


@seeded
@given(st.lists(mappings, min_size=1, max_size=4))
def test_mappings_merge_and_all_else_replaces(layers):
    expected = {}
    for layer in layers:
        expected = overlaid(expected, layer)
    assert same(loaded(*({"user": layer} for layer in layers))["user"], expected)


names = st.sampled_from(["one", "two", "one/big", "one/small"])
options = st.dictionaries(st.sampled_from("xyz"), st.integers(0, 9), max_size=2)
#: What a layer says of a component: its name or None, its options, and how it spells them.
changes = st.just("removed") | st.tuples(st.none() | names, options, st.booleans())


def written(change):
    if change == "removed":
        return None
    name, options, is_other_spelling = change
    if name and not options and is_other_spelling:
        return name
    return ({"name": name} if name else {}) | ({"args": options} if is_other_spelling else options)


def after(history, is_nested):
    """Options travel with their name. Another preset is the same name."""
    name, kept = None, {}
    for change in history:
        new, options, _ = (None, {}, None) if change == "removed" else change
        # Among a component's options, text replaces a mapping that names nothing.
        is_replaced = is_nested and not name and isinstance(written(change), str)
        if change == "removed" or is_replaced or (name and new and name[:3] != new[:3]):
            name, kept = None, {}
        name, kept = new or name, kept | options
    return name, kept


def understood(component):
    component = dict(component) if isinstance(component, dict) else {"name": component}
    return component.pop("name", None), component.pop("args", {}) | component


@seeded
@given(st.lists(changes, min_size=1, max_size=4), st.booleans())
def test_options_travel_with_their_name_through_any_layers(history, is_nested):
    update = [{"schedule": written(each)} if is_nested else written(each) for each in history]
    merged = loaded(*({"model": {"parameter_update_py": each}} for each in update))
    found = merged["model"]["parameter_update_py"]
    assert understood(found["schedule"] if is_nested else found) == after(history, is_nested)


@seeded
@given(changes, st.none() | names, options, st.booleans(), st.data())
def test_overrides_of_a_component_are_one_more_layer(first, name, options, is_nested, data):
    stage = st.sampled_from(["update", "model.parameter_update_py"])
    key = stage.map("{}.schedule".format) if is_nested else stage
    overrides = [f"{data.draw(key)}.{option}={value}" for option, value in options.items()]
    ending = data.draw(st.sampled_from(["", ".name"]))
    overrides += [f"{data.draw(key)}{ending}={name}"] if name else []
    update = {"schedule": written(first)} if is_nested else written(first)
    shuffled = data.draw(st.permutations(overrides))
    found = loaded({"model": {"parameter_update_py": update}}, overrides=shuffled)
    found = found["model"]["parameter_update_py"]
    expected = after(
        [first, (name, {}, bool(name) and not ending), (None, options, False)], is_nested
    )
    assert understood(found["schedule"] if is_nested else found) == expected


@seeded
@given(mappings, st.booleans())
def test_a_value_typed_as_json_is_the_value_in_a_file(user, is_compact):
    text = json.dumps(user, separators=(",", ":") if is_compact else None, ensure_ascii=False)
    assert same(loaded({}, overrides=[f"user={text}"])["user"], user)


paths = st.lists(keys, min_size=1, max_size=3).map(tuple)


@seeded
@given(st.dictionaries(paths, st.integers(0, 9), min_size=1, max_size=4), st.data())
def test_overrides_of_different_keys_give_one_result_in_any_order(assigned, data):
    expected = {}
    for path in sorted(assigned, key=len):
        nested = assigned[path]
        for key in reversed(path):
            nested = {key: nested}
        expected = overlaid(expected, nested)
    overrides = [f"user.{'.'.join(path)}={value}" for path, value in assigned.items()]
    assert same(loaded({}, overrides=data.draw(st.permutations(overrides)))["user"], expected)


parts = st.sampled_from(["user", "model", "output", "callbacks", "name", "args", "0", "²", "a", ""])
pieces = st.sampled_from([*"[]{}:,'\"?!#-|\t\n\0\udce9 1a", "&a ", "*a", "<<: ", "null", "!!int "])


@seeded
@given(st.lists(st.tuples(st.lists(parts, max_size=4), st.lists(pieces, max_size=7)), max_size=3))
def test_any_override_is_applied_or_refused_and_the_opts_stay_json(pairs):
    overrides = [f"{'.'.join(key)}={''.join(value)}" for key, value in pairs]
    opts = {"callbacks": ["one", {"name": "two"}], "user": {"a": [1]}}
    before = json.dumps(opts)
    try:
        json.dumps(load_opts(opts, overrides).plain())
    except OptsError as error:
        assert "command line" in str(error) or "is not an override" in str(error)
    assert json.dumps(opts) == before
