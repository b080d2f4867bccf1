"""Small experiments for the tests of opts, assembly and the commands."""

import json
from types import SimpleNamespace

import pytest

from tests.support import write
from trainer import OptsError, get_trainer, registerModuleMap


def tiny(**sections):
    """Opts that train in a moment. Each keyword adds to a section, or sets a top-level key."""
    opts = {
        "input": {"input_name_py": {"name": "synthetic", "train_size": 16, "test_size": 8}},
        "model": {
            "model_name_py": {"name": "mlp", "hidden": [4]},
            "forward_pass_py": "classification",
            "optimizer_py": "sgd",
        },
        "epoch_iter": {"global_batch_size": 8},
        "output": {"gen_output_py": "summary"},
    }
    return opts | {k: opts[k] | v if k in opts else v for k, v in sections.items()}


def write_json(path, content):
    return write(path, json.dumps(content))


def child_yaml(text, path="exp.yaml"):
    """A YAML file of `text` that extends the tiny opts."""
    return write(path, f"extends: {write_json('tiny.json', tiny())}\n{text}\n")


def resolved(opts, *overrides):
    return get_trainer(opts, overrides).opts


def refusal(opts, *overrides):
    with pytest.raises(OptsError) as caught:
        get_trainer(opts, overrides)
    return str(caught.value)


def probe(init_model):
    """Register a model stage as `probe`, and give opts that name it."""
    registerModuleMap({"probe": SimpleNamespace(init_model=init_model)})
    return tiny(model={"model_name_py": "probe"})


def received(opts, *overrides):
    """What the model stage returns, which for a probe is the options that it was given."""
    return get_trainer(opts, overrides).init_model()
