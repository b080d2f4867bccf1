from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.opts.examples import probe, received, refusal, resolved, tiny, write_json
from trainer import get_trainer


def test_it_sees_the_final_values_with_defaults_and_presets():
    user = {
        "lr": 0.5,
        "default": "${output.log_every_steps}",
        "preset": "${model.model_name_py.blocks}",
        "text": "seed ${seed}",
    }
    model = {"model_name_py": "resnet/34", "optimizer_py": {"name": "sgd", "lr": "${user.lr}"}}
    opts = resolved(tiny(user=user, model=model), "user.lr=0.25", "seed=3")
    assert opts.model.optimizer_py.lr == 0.25
    assert opts.user == {"lr": 0.25, "default": 10, "preset": [3, 4, 6, 3], "text": "seed 3"}


def test_it_can_give_a_name_or_a_whole_component():
    user = {"name": "adam", "whole": {"name": "adam", "lr": 0.5}}
    opts = tiny(user=user)
    assert resolved(opts, "optimizer=${user.name}").model.optimizer_py.name == "adam"
    assert resolved(opts, "optimizer=${user.whole}").model.optimizer_py.lr == 0.5


def test_within_text_a_stage_stands_for_its_name():
    opts = tiny(output={"folder": "runs/${model.optimizer_py}-${model.optimizer_py.lr}"})
    assert resolved(opts).output.folder == str(Path.cwd() / "runs/sgd-0.01")


def test_it_reads_the_environment(monkeypatch):
    monkeypatch.setenv("RUN_SEED", "12")
    assert resolved(tiny(seed="${oc.env:RUN_SEED}")).seed == 12


def test_a_path_starts_where_its_first_part_was_written():
    def init_model(self, *, data: Path, cache: Path):
        return data, cache

    write_json("far/away/parent.json", probe(init_model) | {"user": {"root": "../data"}})
    child = {
        "extends": "../far/away/parent.json",
        "model": {"model_name_py": {"data": "${user.images}/a", "cache": "${output.folder}/c"}},
        "user": {"images": "${user.root}/images"},
    }
    expected = Path.cwd() / "far/data/images/a", Path.cwd() / "runs/child/c"
    assert received(write_json("near/child.json", child)) == expected
    child["output"] = {"folder": "runs/child"}
    assert received(write_json("near/child.json", child)) == expected


def test_a_mapping_that_is_copied_keeps_each_paths_own_starting_folder():
    def init_model(self, *, files: dict[str, Path]):
        return files

    write_json("far/parent.json", probe(init_model) | {"user": {"files": {"a": "a"}}})
    child = {"extends": "../far/parent.json", "user": {"files": {"b": "b"}}}
    found = received(write_json("near/child.json", child), "model.files=${user.files}")
    assert found == {"a": Path.cwd() / "far/a", "b": Path.cwd() / "near/b"}


def test_every_form_gives_what_omegaconf_itself_gives(monkeypatch):
    monkeypatch.setenv("SIZES", "[1, 2]")
    forms = [
        *("${..n}", "${...user.n}", "${user.list[1].k}", "${user.list.0}", "${user[n]}"),
        *("${user.${user.which}}", "${ user.n }", "${user.n} ", "${user.n}${user.n}"),
        *("${user.same}", "${user.same.1.k}", "${user.empty}", "${user.none}", "x${user.none}"),
        *("${oc.select:user.list}", "${oc.select:user.absent,4}", "${oc.select:..n,4}"),
        *("${oc.dict.keys:user.list.1}", "${oc.dict.values:user.list.1}"),
        *("${oc.decode:${oc.env:SIZES}}", "${oc.env:NO_SUCH_VARIABLE,${user.shell}}"),
        *(r"\\${user.n}", r"a\b${user.shell}", "${user.é-1}"),
    ]
    user = {"forms": forms, "n": 3, "which": "n", "same": "${.list}", "empty": [], "none": None}
    user |= {"list": [0.5, {"k": "${user.n}"}], "shell": r"\${HOME}", "é-1": True}
    expected = OmegaConf.to_container(OmegaConf.create({"user": user}), resolve=True)["user"]
    assert repr(resolved(tiny(user=user)).user) == repr(expected)


def test_escaped_text_survives_the_run_folder():
    trainer = get_trainer(tiny(user={"shell": r"\${HOME}", "copy": "${user.shell}"}))
    trainer.run()
    expected = {"shell": "${HOME}", "copy": "${HOME}"}
    assert trainer.opts.user == resolved(trainer.folder / "opts.json").user == expected


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"a": "${user.missing}"}, "'user.missing' not found"),
        ({"a": "${user.b}", "b": "${user.a}"}, "user.a -> user.b -> user.a"),
        ({"a": "${....b}"}, "'....b' not found"),
        ({"a": "${seed.x}"}, "'seed.x' not found"),
        ({"a": "${no_such:1}"}, "no_such"),
        ({"a": "${oc.env:NO_SUCH_VARIABLE}"}, "NO_SUCH_VARIABLE"),
        ({"a": "${unclosed"}, "${unclosed"),
        ({"a": "???"}, "needs a value"),
    ],
)
def test_what_cannot_be_resolved_is_refused(user, message):
    problem = refusal(tiny(user=user))
    assert "user.a" in problem and message in problem
