import sys

import pytest
from torch import nn

from tests.engine.kit import assemble, labelled
from tests.ranks import on_ranks
from trainer import OptsError
from trainer.assembly.schema import opts_schema

EXTRAS = {"torchmetrics", "tensorboard", "wandb"}


def linear():
    return nn.Linear(4, 3)


def imports_and_refusals():
    assemble(labelled(4), "classification", "callbacks=[grad_norm]", model=linear).run()
    imported = EXTRAS & sys.modules.keys()
    sys.modules.update(dict.fromkeys(EXTRAS))  # As if they weren't installed.
    refusals = []
    for override in ("output.meters=[f1]", "callbacks=[tensorboard]", "callbacks=[wandb]"):
        with pytest.raises(OptsError) as raised:
            assemble(labelled(4), "classification", override, model=linear)
        refusals.append(str(raised.value))
    return imported, refusals


def test_extras_are_imported_only_when_named_and_a_missing_one_gives_its_command():
    [(imported, refusals)] = on_ranks(1, imports_and_refusals)
    assert not imported
    for extra, refusal in zip(("metrics", "tensorboard", "wandb"), refusals, strict=True):
        assert f'pip install ".[{extra}]"' in refusal
        assert "Traceback" not in refusal


def names_in_the_schema():
    sys.modules.update(dict.fromkeys(EXTRAS))
    forms = opts_schema()["definitions"]["meter"]["else"]["anyOf"]
    return {name: form["description"] for form in forms for name in form.get("enum", ())}


def test_the_schema_needs_no_extra():
    [names] = on_ranks(1, names_in_the_schema)
    assert "accuracy/top5" in names and 'pip install ".[metrics]"' in names["f1"]
