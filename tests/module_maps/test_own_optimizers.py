"""The optimizers that are written here, against torch's own or a loop from the paper."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from module_maps.models.convnet import ConvNet
from module_maps.models.gpt import GPT
from module_maps.models.mlp import MLP
from module_maps.models.resnet import ResNet
from module_maps.optimizers import hybrid_muon_adamw
from tests.module_maps.experiments import given, refusal, train

STEPS = 4


def problem():
    """In doubles, since Muon and Lion blow rounding up. It has tall, wide and twin matrices."""
    torch.manual_seed(0)
    layers = [nn.Conv1d(2, 3, 3), nn.Flatten(), nn.Linear(6, 8), nn.Tanh()]
    layers += [nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 3)]
    return nn.Sequential(*layers).double(), torch.randn(24, 2, 4).double(), torch.arange(24) % 3


def check_against(rule, optimizer):
    """`rule(name, weight, gradient, state, t)` gives the next weight, for t from 1."""
    model, inputs, labels = problem()
    trained = train(**given(model, inputs, labels), optimizer=optimizer, steps=STEPS).model
    states = {name: {"m": 0, "v": 0} for name, _ in model.named_parameters()}
    for t in range(1, STEPS + 1):
        model.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()
        for name, weight in model.named_parameters():
            weight.data = rule(name, weight.data, weight.grad, states[name], t)
    torch.testing.assert_close(trained.state_dict(), model.state_dict(), atol=1e-6, rtol=0)


def adams_direction(g, state, t, first, second, eps):
    state["m"] = first * state["m"] + (1 - first) * g
    state["v"] = second * state["v"] + (1 - second) * g**2
    return state["m"] / (1 - first**t) / ((state["v"] / (1 - second**t)).sqrt() + eps)


def muons_direction(g, state, momentum=0.95, nesterov=True, steps=5):
    """Newton-Schulz is a polynomial in the singular values, so this takes the SVD instead."""
    state["m"] = momentum * state["m"] + g
    update = (g + momentum * state["m"] if nesterov else state["m"]).flatten(1)
    left, values, right = torch.linalg.svd(update / update.norm(), full_matrices=False)
    for _ in range(steps):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).view_as(g)


def test_lion_follows_the_paper_in_each_group():
    def rule(name, w, g, state, t):
        lr, decay = 0.03 if name.startswith("8.") else 0.01, 0.5 * (w.ndim > 1)
        direction = (0.8 * state["m"] + 0.2 * g).sign()
        state["m"] = 0.6 * state["m"] + 0.4 * g
        return w - lr * (direction + decay * w)

    options = {"lr": 0.01, "betas": [0.8, 0.6], "weight_decay": 0.5}
    groups = [{"pattern": "8", "lr": 0.03}]
    check_against(rule, {"name": "lion/no_decay", "groups": groups, **options})


def test_lamb_follows_the_paper_and_moves_a_weight_that_starts_at_zero():
    def rule(name, w, g, state, t):
        decay = 0.4 if name.startswith("8.") else 0.01
        update = adams_direction(g, state, t, 0.9, 0.999, 1e-6) + decay * w
        return w - 0.05 * (w.norm() / update.norm() if w.any() else 1) * update

    groups = [{"pattern": "8", "weight_decay": 0.4}]
    check_against(rule, {"name": "lamb", "lr": 0.05, "groups": groups})


@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_orthogonalizes_matrices_and_kernels_and_gives_vectors_adamw(nesterov):
    def rule(name, w, g, state, t):
        if w.ndim == 1:
            return w - 1e-3 * (adams_direction(g, state, t, 0.9, 0.95, 1e-8) + 0.1 * w)
        lr, (rows, columns) = 0.05 if name == "4.weight" else 0.02, w.flatten(1).shape
        direction = muons_direction(g, state, 0.8, nesterov, 3)
        return w - lr * (math.sqrt(max(1, rows / columns)) * direction + 0.1 * w)

    options = {"momentum": 0.8, "nesterov": nesterov, "ns_steps": 3}
    check_against(
        rule, {"name": "muon", "groups": [{"pattern": "4.weight", "lr": 0.05}], **options}
    )


@pytest.mark.parametrize("adamw_lr", [None, 0.01])
def test_the_hybrid_scales_muon_to_adamw_which_takes_the_head(adamw_lr):
    def rule(name, w, g, state, t):
        if w.ndim == 1 or name == "8.weight":
            direction = adams_direction(g, state, t, 0.9, 0.95, 1e-8)
            return w - (adamw_lr or 3e-3) * (direction + 0.1 * (w.ndim > 1) * w)
        scale = 0.2 * math.sqrt(max(w.flatten(1).shape))
        return w - 3e-3 * (scale * muons_direction(g, state) + 0.1 * w)

    check_against(rule, {"name": "hybrid_muon_adamw/no_decay", "adamw_lr": adamw_lr})


@pytest.mark.parametrize("scaling", ["original", "match_rms_adamw"])
def test_muon_moves_as_torchs_own_does_but_for_its_bf16(scaling):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 12, bias=False), nn.Tanh(), nn.Linear(12, 3, bias=False))
    inputs, targets = torch.randn(32, 4), torch.randn(32, 3)
    start = nn.utils.parameters_to_vector(model.parameters()).detach()
    stages = {**given(model, inputs, targets), "forward": "supervised"}
    trained = train(**stages, optimizer={"name": "muon", "scaling": scaling}, steps=STEPS).model
    torchs = torch.optim.Muon(model.parameters(), 0.02, adjust_lr_fn=scaling)
    for _ in range(STEPS):
        torchs.zero_grad()
        functional.mse_loss(model(inputs), targets).backward()
        torchs.step()
    ours, theirs = (nn.utils.parameters_to_vector(m.parameters()) - start for m in (trained, model))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def given_to_muon(model, **options):
    optimizer = hybrid_muon_adamw.gen_optimizer_fun(None, model, **options)
    names = {parameter: name for name, parameter in model.named_parameters()}
    held = [(names[p], g["uses_muon"]) for g in optimizer.param_groups for p in g["params"]]
    assert sorted(name for name, _ in held) == sorted(names.values())
    return {name.removesuffix(".weight") for name, uses_muon in held if uses_muon}


def test_the_hybrid_finds_the_hidden_matrices_of_the_built_in_models():
    assert given_to_muon(MLP(4, 3, [5, 5])) == {"layers.0", "layers.2"}
    assert given_to_muon(MLP(4, 1, [5])) == {"layers.0"}
    assert given_to_muon(MLP(4, 3, [])) == set()
    assert given_to_muon(ConvNet([1, 8, 8], 3, [2, 2])) == {"features.0", "features.4"}
    blocks = {f"layer{stage}.0.conv{number}" for stage in (1, 2) for number in (1, 2)}
    resnet = ResNet(3, blocks=[1, 1], width=2)
    assert given_to_muon(resnet) == {"conv1", "layer2.0.downsample.0", *blocks}
    layers = "attention_in", "attention_out", "mlp_in", "mlp_out"
    assert given_to_muon(GPT(5, 4, 1, 2, 8, bias=True)) == {f"blocks.0.{each}" for each in layers}


def test_the_hybrid_finds_them_in_a_users_transformer():
    model = nn.Module()
    model.positions = nn.Parameter(torch.zeros(1, 4, 8))
    model.classifier = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 3))
    model.value_head = nn.Linear(8, 2)
    model.norm = nn.ParameterDict({"weight": torch.ones(1, 8, 1, 1)})
    model.normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    model.block = nn.TransformerEncoderLayer(8, 2, 16)
    model.out = nn.Linear(8, 5)
    model.words = nn.Embedding(5, 8)
    rest = {"classifier.0", "normed.parametrizations.weight.original1"}
    attention = {"block.self_attn.in_proj_weight", "block.self_attn.out_proj"}
    assert given_to_muon(model) == {*rest, *attention, "block.linear1", "block.linear2"}
    assert given_to_muon(model, adamw_for=["block", "*.linear1"]) == rest


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        ({"name": "hybrid_muon_adamw", "adamw_for": ["haed"]}, "'haed' matches no parameter"),
        ({"name": "muon", "momentum": 1}, "momentum"),
        ({"name": "lion", "betas": [0.9]}, "betas"),
    ],
)
def test_options_that_cant_work_are_refused(optimizer, cause):
    assert cause in refusal(optimizer=optimizer)
