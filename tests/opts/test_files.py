import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from omegaconf import OmegaConf

from tests.opts.examples import child_yaml, probe, received, refusal, resolved, tiny, write_json
from tests.support import write


def test_a_dict_a_config_and_both_kinds_of_file_give_the_same_opts():
    opts = tiny(output={"folder": "run"}, user={"list": [1, 2.5, "é", None]})
    forms = [
        OmegaConf.create(opts),
        OmegaConf.create({"outer": opts}).outer,
        write_json("exp.json", opts),
        Path(write("exp.yaml", yaml.safe_dump(opts))),
        write("EXP.YML", yaml.safe_dump(opts)),
    ]
    assert [resolved(form) for form in forms] == [resolved(opts)] * len(forms)


def test_an_exponent_without_a_point_is_a_float_everywhere():
    in_yaml = child_yaml("model: {optimizer_py: {lr: 1e-4}}\nuser: {lr: 1e-4}")
    in_json = write(
        "exp.json",
        '{"extends": "tiny.json", "model": {"optimizer_py": {"lr": 1e-4}}, "user": {"lr": 1e-4}}',
    )
    typed = resolved(tiny(), "optimizer.lr=1e-4", "user.lr=1e-4")
    for opts in (resolved(in_yaml), resolved(in_json), typed):
        assert [repr(opts.model.optimizer_py.lr), repr(opts.user.lr)] == ["0.0001", "0.0001"]


@pytest.mark.parametrize("text", ["007", "no", "off", "1.10", "12:30", "2024_01_01", "1e3", "42"])
def test_bare_yaml_for_a_text_option_stays_as_written(text):
    def init_model(self, *, tag: str):
        return tag

    probe(init_model)
    file = child_yaml(
        f"model:\n  model_name_py:\n    name: probe\n    tag: {text}\noutput:\n  folder: {text}"
    )
    assert received(file) == text
    assert resolved(file).output.folder == str(Path.cwd() / text)


def test_yaml_has_no_octal_and_no_base_sixty():
    opts = resolved(child_yaml("seed: 010\nuser:\n  at: 1:30\n  n: 10_000\n  flag: no"))
    assert (opts.seed, opts.user) == (10, {"at": "1:30", "n": 10000, "flag": False})


def test_a_bare_off_in_yaml_turns_speed_off():
    assert resolved(child_yaml("runtime:\n  speed: off")).runtime.speed == "off"


def test_numbers_in_quotes_or_with_a_point_and_names_with_spaces_are_understood():
    optimizer = {"name": " sgd ", "lr": "1e-4"}
    spelt = tiny(model={"optimizer_py": optimizer}, epoch_iter={"num_steps": 12.0}, seed="3")
    opts = resolved(write_json("exp.json", spelt))
    found = opts.model.optimizer_py.name, opts.model.optimizer_py.lr, opts.epoch_iter.num_steps
    assert repr((*found, opts.seed)) == "('sgd', 0.0001, 12, 3)"


def test_options_under_an_empty_name_are_refused_not_dropped():
    file = child_yaml("model:\n  parameter_update_py:\n    name:\n    clip_norm: 1")
    assert "parameter_update_py.name (exp.yaml): is empty" in refusal(file)


def test_yaml_anchors_and_merge_keys_work():
    opts = resolved(child_yaml("user:\n  a: &a {x: 1, y: 2}\n  b: {<<: *a, y: 3}"))
    assert opts.user.b == {"x": 1, "y": 3}


def test_a_heading_with_nothing_under_it_changes_nothing():
    assert resolved(child_yaml("epoch_iter:\nuser:")).epoch_iter.global_batch_size == 8


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_a_file_saved_on_windows_is_read(suffix):
    text = json.dumps(tiny(user={"who": "é"}), indent=2, ensure_ascii=False)
    Path(f"exp.{suffix}").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert resolved(f"exp.{suffix}").user.who == "é"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"user": {"depth": 1, "depth": 2}}', "duplicate key depth"),
        ("a.yaml", b"user:\n  depth: 1\n  depth: 2", "line 3: found duplicate key depth"),
        ("a.yaml", b"seed: 1\nuser: {}\nseed: 2", "duplicate key seed"),
        ("a.json", b'{\n"seed": 1,\n}', "line 2: JSON allows no trailing comma"),
        ("a.json", b'{\n// why\n"seed": 1}', "line 2: JSON has no comments"),
        ("a.json", b'{"seed": ', "line 1"),
        ("a.json", b"", "is empty"),
        ("a.yaml", b"# nothing\n\n", "is empty"),
        ("a.json", b"```json\n{}\n```", "line 1: Expecting value\n  ```json"),
        ("a.yaml", "seed: 1\nuser:\xa0{}\nx: 1".encode(), "line 2 has a no-break space"),
        ("a.json", b"[1]", "top level must be a mapping"),
        ("a.yaml", b"- 1", "top level must be a mapping"),
        ("a.yaml", b"just words", "top level must be a mapping"),
        ("a.yaml", b"user:\n\tx: 1", "line 2: YAML is indented with spaces"),
        ("a.yaml", b"seed: 1\n---\nseed: 2", "line 2"),
        ("a.yaml", b"user: {who: caf\xe9}", "line 1: not UTF-8"),
        ("a.yaml", b"user: {x: \x00}", "character"),
        ("a.yaml", b"user: {x: !!python/name:os.getcwd }", "line 1"),
        ("a.yaml", b"user: {x: !!int many}", "many"),
        ("a.yaml", b"user: &a {x: *a}", "line 1"),
        ("a.toml", b"seed = 1", ".json, .yaml, .yml"),
        pytest.param("a.json", b'{"a":' * 300 + b"1" + b"}" * 300, "nested", id="deep"),
        pytest.param("a.json", b"[" * 100_000, "nested", id="deeper"),
        pytest.param("a.json", b'{"seed": ' + b"1" * 5000 + b"}", "digits", id="long number"),
        pytest.param("a.json", b" " * (2 << 20), "at most 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_by_name_with_the_cause(name, content, message):
    Path(name).write_bytes(content)
    problem = refusal(name)
    assert name in problem and message in problem


def test_what_is_not_an_opts_file_is_refused():
    Path("folder").mkdir()
    assert "no such opts file" in refusal("missing.json")
    assert "is a folder" in refusal("folder")
    assert "Did you mean 'quickstart'" in refusal("quikstart")
    assert "not None" in refusal(None)


def test_a_dict_may_hold_paths_tuples_and_numpy_values_but_no_objects():
    user = {"a": Path("x"), "b": (1, 2), "c": np.float32(0.5), "d": np.arange(2)}
    assert resolved(tiny(user=user)).user == {"a": "x", "b": [1, 2], "c": 0.5, "d": [0, 1]}
    problem = refusal(tiny(model={"model_name_py": dict}))
    assert "model.model_name_py" in problem and "registerModuleMap" in problem


def test_a_dict_may_hold_part_of_a_config():
    assert resolved(tiny(user=OmegaConf.create({"a": [1, {"b": 2}]}))).user == {"a": [1, {"b": 2}]}
