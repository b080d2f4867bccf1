"""`modmap new` and `modmap schema`."""

import json
import shlex
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from tests.support import ROOT, write
from tests.verify.kit import QUICK, statuses
from trainer import get_trainer, read_metrics, verify_opts
from trainer.assembly.kinds import KINDS
from trainer.cli.main import main
from trainer.opts.files import read_tree
from trainer.opts.tree import Source

OPTS = {
    "input": {"input_name_py": {"name": "points.py:points"}},
    "model": {"model_name_py": "mlp", "forward_pass_py": "classification", "optimizer_py": "adamw"},
    "epoch_iter": {"num_epochs": 10, "global_batch_size": 64},
    "output": {"gen_output_py": "summary", "folder": "run"},
}
POINTS = """
    import torch
    def points():
        inputs = torch.randn(512, 8, generator=torch.Generator().manual_seed(0))
        return torch.utils.data.TensorDataset(inputs, (inputs[:, 0] > 0).long())
"""


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def new(kind, name):
    """The overrides that the command says to use."""
    done = command("new", kind, name)
    assert done.exit_code == 0, done.output
    return shlex.split(done.stdout.splitlines()[-1])[3:]


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"trainer"}))
def test_a_new_module_learns_when_named_as_the_command_says(kind):
    write("points.py", POINTS)
    trainer = get_trainer(OPTS, new(kind, "my stages/mine"))
    trainer.run()
    assert "my stages/mine.py" in json.dumps(trainer.opts)
    losses = [row["train_loss"] for row in read_metrics(trainer.folder) if "train_loss" in row]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize(
    ("left_out", "checks"), [({"loss", "schedule"}, ()), ({"forward", "update"}, QUICK)]
)
def test_an_experiment_made_of_new_modules_passes_verification(left_out, checks):
    """A loss and a schedule are options of a built-in forward pass and update."""
    kinds = sorted(KINDS.keys() - {"trainer"} - left_out)
    overrides = [each for kind in kinds for each in new(kind, f"my_{kind}")]
    result = verify_opts({}, overrides, only=checks)
    assert statuses(result) == {}, str(result)


def test_new_replaces_nothing_and_names_the_kinds():
    write("mine.py", "kept")
    refused = command("new", "forward_pass", "mine.py")
    assert (refused.exit_code, Path("mine.py").read_text()) == (2, "kept")
    assert "mine.py: File exists" in refused.stderr
    assert "Did you mean 'model'?" in command("new", "modle", "other").stderr
    assert command("new", "model", "").exit_code == 2


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    stage = "class thin:\n    def init_model(self, *, depth: int = 2): ...\n"
    own = write(tmp_path_factory.mktemp("map") / "my_map.py", stage)
    printed = json.loads(command("schema", "--map", own).stdout)
    jsonschema.Draft7Validator.check_schema(printed)
    return jsonschema.Draft7Validator(printed)


def test_recipes_and_their_resolved_opts_fit_the_schema(schema):
    for file in (ROOT / "recipes").glob("*.yaml"):
        schema.validate(read_tree(file, Source("recipe")).plain())
    for recipe in ("quickstart", "fashion_mnist", "imagenet_resnet50", "dcgan"):
        schema.validate(json.loads(json.dumps(get_trainer(recipe).opts)))
    schema.validate({"seed": "${user.n}", "algorithms": "mixup", "runtime": {"speed": "off"}})
    schema.validate({"model": {"model_name_py": {"name": "my_net.py:Net", "anything": 1}}})


@pytest.mark.parametrize(
    ("opts", "culprit"),
    [
        ({"epoch_itr": {}}, "epoch_itr"),
        ({"epoch_iter": {"num_steps": 0}}, "0"),
        ({"model": {"optimizer_py": {"name": "adamw/no_decay", "weight_decy": 1}}}, "weight_decy"),
        ({"model": {"model_name_py": {"name": "thin", "depth": "deep"}}}, "deep"),
        ({"algorithms": [{"name": "mixup", "alfa": 1}]}, "alfa"),
        (
            {
                "model": {
                    "parameter_update_py": {"name": "standard", "schedule": {"name": "wsd", "x": 1}}
                }
            },
            "'x'",
        ),
    ],
)
def test_the_schema_marks_a_mistake(schema, opts, culprit):
    (error,) = schema.iter_errors(opts)
    assert culprit in error.message


def test_an_opts_file_may_name_its_schema():
    write("points.py", POINTS)
    file = write("exp.json", json.dumps({"$schema": "./opts.schema.json", **OPTS}))
    assert get_trainer(file).opts == get_trainer(OPTS).opts
