import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.module_maps.experiments import assert_same_weights, given, refusal, train


def check_against(make_optimizer, optimizer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Tanh(), nn.Linear(5, 3))
    inputs, labels = torch.randn(6, 4), torch.arange(6) % 3
    stages = given(model, inputs, labels)
    trained = train("epoch_iter.shuffle=false", **stages, optimizer=optimizer, steps=4).model
    reference = make_optimizer(model)
    for _ in range(4):
        reference.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()
        reference.step()
    assert_same_weights(trained, model)


ADAM_OPTIONS = {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.3}


@pytest.mark.parametrize(
    ("name", "torchs", "options"),
    [
        ("sgd", torch.optim.SGD, {"lr": 0.1}),
        ("sgd", torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
        ("sgd", torch.optim.SGD, {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
        ("adam", torch.optim.Adam, {}),
        ("adam", torch.optim.Adam, ADAM_OPTIONS),
        ("adamw", torch.optim.AdamW, {}),
        ("adamw", torch.optim.AdamW, ADAM_OPTIONS),
    ],
)
def test_it_equals_torchs_own(name, torchs, options):
    check_against(lambda model: torchs(model.parameters(), **options), {"name": name, **options})


@pytest.mark.parametrize(
    ("name", "torchs"),
    [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)],
)
def test_a_parameter_joins_the_first_group_that_matches_and_no_decay_holds_in_each(name, torchs):
    def by_hand(model):
        groups = [
            {"params": [model[3].weight], "lr": 0.05, "weight_decay": 0.5},
            {"params": [model[3].bias], "lr": 0.05, "weight_decay": 0},
            {"params": [model[0].bias, model[1].bias], "lr": 0, "weight_decay": 0},
            {"params": [model[1].weight], "weight_decay": 0},
            {"params": [model[0].weight]},
        ]
        return torchs(groups, lr=0.01, weight_decay=0.2)

    groups = [{"pattern": "3", "lr": 0.05, "weight_decay": 0.5}, {"pattern": "*.bias", "lr": 0}]
    options = {"lr": 0.01, "weight_decay": 0.2, "groups": groups}
    check_against(by_hand, {"name": f"{name}/no_decay", **options})


class OwnNorm(nn.Module):
    """All its gradients are zero, so only decay moves it."""

    def __init__(self):
        super().__init__()
        self.g, self.matrix = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2, 2))
        self.norm = nn.LayerNorm((2, 2))
        self.tied = nn.Linear(2, 2, bias=False)
        self.tied.weight = self.matrix

    def forward(self, inputs):
        return inputs + 0 * sum(parameter.sum() for parameter in self.parameters())


def decayed(name, **options):
    stages = given(OwnNorm(), torch.ones(2, 2), torch.tensor([0, 1]))
    optimizer = {"name": name, "lr": 0.1, "weight_decay": 0.1, **options}
    model = train(**stages, optimizer=optimizer, steps=1).model
    return [each.mean().item() for each in (model.matrix, model.g, model.norm.weight)]


def test_no_decay_exempts_norms_whatever_their_name_or_shape():
    assert decayed("adamw/no_decay") == pytest.approx([0.99, 1, 1])


def test_without_the_preset_everything_decays():
    assert decayed("adamw") == pytest.approx([0.99, 0.99, 0.99])


def test_a_tied_weight_is_matched_by_either_name_and_updated_once():
    groups = [{"pattern": "tied", "weight_decay": 1.0}]
    assert decayed("adamw", groups=groups) == pytest.approx([0.9, 0.99, 0.99])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": [{"pattern": "haed"}]}, "'haed' matches no parameter. The model has layers.0"),
        ({"groups": [{"pattern": "hea"}]}, "'hea' matches no parameter"),
        ({"groups": [{"pattern": "*"}, {"pattern": "head"}]}, "is in an earlier group"),
        ({"groups": [{"pattern": "head", "weight_decy": 0}]}, "weight_decy"),
        ({"groups": [{"lr": 0.1}]}, "pattern"),
        ({"nesterov": True}, "nesterov needs a momentum"),
        ({"lr": -1}, "lr"),
    ],
)
def test_options_that_cant_work_are_refused(options, cause):
    assert cause in refusal(optimizer={"name": "sgd", **options})
