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


@pytest.mark.parametrize("suffix", ["JSON", "Yaml"])
def test_a_project_saved_on_windows_with_tabs_and_accents_gives_the_clean_result(suffix):
    def save(name, content):
        as_json = json.dumps(content, indent="\t", ensure_ascii=False)
        as_yaml = yaml.safe_dump(content, allow_unicode=True).replace("  ", "\t")
        file = Path(write(f"mes données/{name}.{suffix}", ""))
        text = as_json if suffix == "JSON" else as_yaml
        file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return file

    code = "from pathlib import Path\r\ndef Net(who: str, data: Path):\r\n\treturn who, data\r\n"
    Path(write("mes données/réseau 2.PY", "")).write_bytes(code.encode("utf-8-sig"))
    save("presets/Net/très grand", {"who": "é è"})
    model = {"name": "réseau 2.PY:Net/très grand", "data": "à lire"}
    save("père", tiny(model={"model_name_py": model}))
    file = save("Essai n° 1", {"extends": f"père.{suffix}"})
    expected, opts = ("é è", Path.cwd() / "mes données/à lire"), resolved(file)
    assert received(file) == received(write_json("opts.json", opts)) == expected
    assert opts.output.folder == str(Path.cwd() / "runs/Essai n° 1")


@pytest.mark.parametrize(
    "text",
    [
        "user:\n\ta:\n\t\t- b: 1\n\t\t  c: x\ty",
        "user:\t# why\n  a:\t[{b:\t1,\tc: x\ty}]\t\n\t\n",
        "user:\n    z: 0\n\ta: [{b: 1, c: x\ty}]",
    ],
)
def test_tabs_in_yaml_are_read_where_their_width_cannot_matter(text):
    assert resolved(child_yaml(text)).user.a == [{"b": 1, "c": "x\ty"}]


def test_yaml_keys_and_merged_values_stay_as_written():
    text = "user:\n  a: &a {no: 010, 1.10: 2024-01-02, null: -.5}\n  b: {<<: [*a, {no: 1, c: 2}]}"
    merged = {"no": "010", "1.10": "2024-01-02", "null": -0.5, "c": 2}
    assert resolved(child_yaml(text)).user.b == merged


def test_a_config_that_omegaconf_saved_is_read():
    user = {"path": Path("/data/é"), "texts": ["1e3", "no", "010", ""], "rate": 1e-7}
    OmegaConf.save(tiny(user=user), "exp.yaml")
    assert resolved("exp.yaml").user == user | {"path": "/data/é"}


@pytest.mark.parametrize("used_as", ["parent", "preset"])
def test_a_fault_in_a_parent_or_a_preset_is_named_by_its_own_file_and_line(used_as):
    write("net.py", "def init_model(self, *, a=0): pass")
    file = write("presets/net/big.json", '{\n"a": 1,\n}')
    opts = {"extends": file} if used_as == "parent" else tiny(model={"model_name_py": "net.py/big"})
    assert "presets/net/big.json, line 2: JSON allows no trailing comma" in refusal(opts)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"a": {"a": "}"},\n"b": 1,\n"\\u0061": 2}', "line 3: found duplicate key a"),
        ("a.yaml", b"user:\n  1: a\n  '1': b", "line 3: found duplicate key 1"),
        ("a.yaml", b"user:\n  depth: 1\n  depth: 2", "line 3: found duplicate key depth"),
        ("a.yaml", b"seed: 1\nuser: {}\nseed: 2", "duplicate key seed"),
        ("a.json", b'{\n"seed": 1,\n}', "line 2: JSON allows no trailing comma"),
        ("a.json", b'{\n// why\n"seed": 1}', "line 2: JSON has no comments"),
        ("a.json", b'{"seed": ', "line 1"),
        ("a.json", b"", "is empty"),
        ("a.yaml", b"# nothing\n\n", "is empty"),
        ("a.json", b"```json\n{}\n```", "line 1: Expecting value at column 1\n  ```json"),
        ("a.yaml", "seed: 1\nuser:\xa0{}\nx: 1".encode(), "line 2 has a no-break space"),
        ("a.json", b"[1]", "top level must be a mapping"),
        ("a.yaml", b"- 1", "top level must be a mapping"),
        ("a.yaml", b"just words", "top level must be a mapping"),
        ("a.yaml", b"user:\n  a:\n    b: 1\n\tc: 2", "line 4: a tab indents this line"),
        ("a.yaml", b"user:\n\ta: 1\n\ta: 2", "line 3: found duplicate key a"),
        ("a.yaml", "user:\n\xa0\xa0a: 1".encode(), "line 2 has a no-break space"),
        ("a.yaml", b"seed: 1\nuser: {a: 1\n\nx: 1", "from line 2"),
        ("a.yaml", "seed: 1".encode("utf-16"), "line 1: not UTF-8"),
        ("a.json", "{}".encode("utf-16-le"), "line 1: not UTF-8"),
        ("a.json", b'{\r\n"user": "caf\xe9"}', "line 2: not UTF-8"),
        ("a.yaml", b"seed: 1\n---\nseed: 2", "line 2"),
        ("a.yaml", b"user: {who: caf\xe9}", "line 1: not UTF-8"),
        ("a.yaml", b"\nuser: {x: \x1b}", "line 2: YAML allows no character U+001B"),
        ("a.yaml", b"user: !include other.yaml", "line 1: opts hold only what JSON can"),
        ("a.yaml", b"user: {x: !!bool maybe}", "line 1: can't be read as !!bool"),
        ("a.yaml", b"user: {<<: 1}", "line 1: << takes a mapping"),
        ("a.yaml", b"user: {{name}}", "line 1: a key is text"),
        ("a.yaml", b"user: {x: !!python/name:os.getcwd }", "line 1"),
        ("a.yaml", b"user: {x: !!int many}", "many"),
        ("a.toml", b"seed = 1", ".json, .yaml, .yml"),
        pytest.param("a.json", b'{"seed": ' + b"1" * 5000 + b"}", "digits", id="long number"),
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
    broken = OmegaConf.create({"a": "${b}"})
    assert "a (opts): Interpolation key 'b' not found" in refusal(tiny(user=broken))
    assert resolved(tiny(user=OmegaConf.create({"a": [1, {"b": 2}]}))).user == {"a": [1, {"b": 2}]}
