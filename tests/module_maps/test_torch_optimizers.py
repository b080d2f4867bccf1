"""Each class in torch.optim, named by its import path, trains as in a plain loop or is refused."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim
from torch.nn import functional

from tests.module_maps.experiments import assert_same_weights, given, refusal, stop_at, train
from tests.ranks import on_ranks
from trainer import OptsError

CLASSES = [
    name
    for name, value in vars(optim).items()
    if isinstance(value, type) and optim.Optimizer in value.__mro__[1:]
]


def problem(name):
    torch.manual_seed(0)
    if name == "SparseAdam":
        model = nn.Sequential(nn.Embedding(9, 3, sparse=True))
        return model, torch.arange(6), torch.arange(6) % 3
    bias = name != "Muon"
    model = nn.Sequential(nn.Linear(4, 5, bias), nn.Tanh(), nn.Linear(5, 3, bias))
    return model, torch.randn(6, 4), torch.arange(6) % 3


@pytest.mark.parametrize("name", CLASSES)
def test_it_equals_a_plain_loop_with_groups_and_across_a_resume(name):
    model, inputs, labels = problem(name)
    options = {"lr": 0.01, **({"max_iter": 3} if name == "LBFGS" else {})}
    pattern = "*" if name == "LBFGS" else "0"
    named = {"name": f"torch.optim:{name}", "groups": [{"pattern": pattern, "lr": 0.05}], **options}
    stages = {**given(model, inputs, labels), "optimizer": named, "steps": 4}
    stop_at(2, "epoch_iter.shuffle=false", **stages)
    trained = train("epoch_iter.shuffle=false", **stages).model

    first, rest = (model, model[:0]) if name == "LBFGS" else (model[0], model[1:])
    groups = [{"params": [*first.parameters()], "lr": 0.05}, {"params": [*rest.parameters()]}]
    optimizer = getattr(optim, name)([group for group in groups if group["params"]], **options)

    def closure():
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs), labels)
        loss.backward()
        return loss

    for _ in range(4):
        optimizer.step(closure)
    assert_same_weights(trained, model)


def weights_or_refusals(strategy):
    found = {}
    for name in sorted({*CLASSES} - {"SparseAdam"}):
        optimizer = {
            "name": f"torch.optim:{name}",
            "lr": 0.01,
            **({"max_iter": 2} if name == "LBFGS" else {}),
        }
        overrides = f"distributed.strategy={strategy}", f"output.folder={strategy}-{name}"
        try:
            train(*overrides, **given(*problem(name)), optimizer=optimizer)
            found[name] = load_file(f"{strategy}-{name}/model.safetensors")
        except OptsError as error:
            found[name] = str(error)
    return found


def under_each_strategy():
    return [weights_or_refusals(each) for each in ("ddp", "fsdp")]


def test_under_fsdp_it_equals_ddp_or_is_refused():
    whole, sharded = on_ranks(2, under_each_strategy)[0]
    for name in ("LBFGS", "Adafactor", "Rprop"):
        assert "set distributed.strategy=ddp" in sharded.pop(name)
        assert isinstance(whole.pop(name), dict)
    # It iterates in bf16, where summing over shards rounds otherwise.
    torch.testing.assert_close(sharded.pop("Muon"), whole.pop("Muon"), atol=2e-3, rtol=0)
    torch.testing.assert_close(sharded, whole)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("LBFGS", {"groups": [{"pattern": "head", "lr": 0.1}]}, "per-parameter options"),
        ("Muon", {}, "only supports 2D parameters"),
        ("SparseAdam", {}, "that of layers.0.weight is dense"),
        ("Rprop", {"groups": [{"pattern": "head", "weight_decay": 0.1}]}, "has no weight_decay"),
        ("RMSprop", {"alpah": 0.9}, "alpha"),
    ],
)
def test_what_it_cant_do_is_refused(name, options, cause):
    assert cause in refusal(optimizer={"name": f"torch.optim:{name}", **options})


def test_clipping_that_lbfgs_would_discard_is_refused():
    update = {"name": "standard", "clip_norm": 1.0}
    assert "clip_norm can't act on LBFGS" in refusal(optimizer="torch.optim:LBFGS", update=update)
