import copy
import json
import re
from pathlib import Path

import pytest

from tests.opts.examples import refusal, resolved, tiny, write_json
from tests.support import ROOT

LEAST = ("input=synthetic", "model=mlp", "forward=classification", "optimizer=sgd")


def test_the_defaults():
    opts = resolved({}, *LEAST)
    assert (opts.seed, opts.user, opts["_trainer_"]) == (0, {}, "base")
    assert opts.algorithms == opts.callbacks == opts.module_maps == []
    assert opts.input.val is opts.input.num_workers is opts.model.init_from is None
    assert opts.epoch_iter == {
        "num_epochs": 1,
        "num_steps": None,
        "global_batch_size": None,
        "batch_per_device": None,
        "num_train_iteration_per_test": None,
        "shuffle": True,
        "drop_last": False,
    }
    layout = {"num_shards": 1, "num_gpus": None, "num_cpus": 1, "strategy": "ddp"}
    assert opts.distributed.items() >= (layout | {"max_restarts": 0}).items()
    assert opts.runtime == {"precision": "fp32", "speed": "auto"}
    output = {"best": None, "log_every_steps": 10, "checkpoint_every_steps": None}
    output |= {"checkpoint_every_minutes": 10, "keep_checkpoints": 2}
    assert opts.output.items() >= output.items()
    assert opts.output.gen_output_py.name == "report"
    assert [meter.name for meter in opts.output.meters] == ["accuracy"]


def test_the_manual_has_every_key():
    manual = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/opts.md").read_text(encoding="utf-8")))
    keys = set()
    for name, value in resolved(tiny()).items():
        keys |= {f"{name}.{key}" for key in value} if value and isinstance(value, dict) else {name}
    assert keys - manual == set()


def test_everything_missing_is_named_at_once():
    problem = refusal({})
    for key in ("input_name_py", "model_name_py", "forward_pass_py", "optimizer_py"):
        assert key in problem


def test_a_misspelt_option_names_the_file_the_path_and_the_nearest():
    opts = tiny(model={"optimizer_py": {"name": "adamw", "weight_decy": 0.1}})
    write_json("parent.json", opts)
    problem = refusal(write_json("child.json", {"extends": "parent.json"}))
    assert "model.optimizer_py.weight_decy (parent.json)" in problem
    assert "Did you mean 'weight_decay'" in problem
    assert not Path("runs").exists()


def test_all_the_problems_come_at_once():
    overrides = ("sead=1", "model=mpl", "optimizer.lr=fast", "input.sise=3", "runtime.precision=8")
    lines = refusal(tiny(), *overrides, "output.meters=[acuracy]").splitlines()
    assert lines[0] == "6 problems:" and len(lines) == 7


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=-1", "greater than or equal to 0"),
        ("seed=null", "valid integer"),
        ("epoch_iter.num_epochs=0", "greater than or equal to 1"),
        ("epoch_iter.num_epochs=1.5", "integer"),
        ("epoch_iter.num_epochs=true", "should be a number"),
        ("epoch_iter.shuffle=maybe", "boolean"),
        ("epoch_iter.num_epoch=2", "Did you mean 'num_epochs'"),
        ("input.val=1", "less than 1"),
        ("runtime.precision=fp8", "'bf16'"),
        ("runtime.speed=fast", "'auto' or 'off'"),
        ("runtime.speed.channel_last=true", "Did you mean 'channels_last'"),
        ("distributed.strategy=zero", "'fsdp'"),
        ("model.init_from=", "should be a path"),
        ("output.folder=", "should not be empty"),
        ("output.best.metrik=x", "Did you mean 'metric'"),
        ("output.best.metric=val_loss", "no val split"),
        ("output.best.metric=test_accuracy", "needs a mode"),
        ("user=3", "dictionary"),
        ("optimizer=null", "name an optimizer"),
        ("optimizer=3", "should be a name"),
    ],
)
def test_a_bad_value_is_refused(override, message):
    problem = refusal(tiny(), override)
    assert message in problem and override.partition("=")[0].split(".")[0] in problem


@pytest.mark.parametrize("nothing", ["", None])
def test_an_optional_stage_may_be_empty_or_null(nothing):
    keys = ("parameter_update_py", "rendezvous_py", "additional_override_py")
    opts = resolved(tiny(model=dict.fromkeys(keys, nothing), output={"gen_output_py": nothing}))
    assert [*map(opts.model.get, keys), opts.output.gen_output_py] == [None] * 4


def test_a_whole_update_takes_no_optimizer_and_a_standard_one_needs_one():
    assert resolved(tiny(), "update=nesterov_step", "optimizer=null").model.optimizer_py is None
    assert "takes no optimizer" in refusal(tiny(), "update=nesterov_step")
    assert "steps an optimizer" in refusal(tiny(), "update=standard", "optimizer=null")


def test_epochs_may_be_null_beside_a_number_of_steps():
    opts = resolved(tiny(epoch_iter={"num_epochs": None, "num_steps": 1e3}))
    assert repr((opts.epoch_iter.num_epochs, opts.epoch_iter.num_steps)) == "(1, 1000)"


def test_resolved_opts_are_read_only_and_their_copy_is_not():
    opts = resolved(tiny(user={"sizes": [1]}))
    for change in (lambda: opts.update(seed=1), lambda: opts.user.sizes.append(2)):
        with pytest.raises(TypeError, match="read-only"):
            change()
    own = copy.deepcopy(opts)
    own["user"]["sizes"].append(2)
    assert (own["user"], opts.user) == ({"sizes": [1, 2]}, {"sizes": [1]})


@pytest.mark.parametrize("recipe", sorted(file.stem for file in ROOT.glob("recipes/*.yaml")))
def test_resolved_opts_resolve_to_themselves_from_another_folder(recipe):
    required = {
        "table": ["input.path=a.csv", "input.target=y"],
        "finetune_images": ["input.folder=a"],
    }
    opts = resolved(recipe, *required.get(recipe, ()))
    assert resolved(write_json("elsewhere/opts.json", opts)) == json.loads(json.dumps(opts))
