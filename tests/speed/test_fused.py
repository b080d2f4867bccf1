"""The direct step is torch's own fused step, bit for bit, however the optimizer is used."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import OneCycleLR
from torch.optim.optimizer import register_optimizer_step_post_hook

from trainer.speed.fused import fused, is_direct

pytestmark = pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {}),
        (SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (SGD, {"momentum": 0.9, "dampening": 0.5, "maximize": True}),
        (Adam, {"weight_decay": 0.1, "amsgrad": True}),
        (AdamW, {"betas": (0.8, 0.9), "maximize": True}),
    ],
)


def steps(optimizer, count=3, after=lambda: None):
    for _ in range(count):
        for group in optimizer.param_groups:
            for each in group["params"]:
                each.grad = torch.randn_like(each)
        optimizer.step()
        after()


def with_hooks(optimizer):
    def before(stepping, *_):
        stepping.param_groups[0]["lr"] *= 0.9

    def after(stepping, *_):
        stepping.param_groups[0]["params"][0].data.mul_(0.5)

    optimizer.register_step_pre_hook(before)
    steps(optimizer)
    for register in (optimizer.register_step_post_hook, register_optimizer_step_post_hook):
        with register(after):
            steps(optimizer)


def with_a_scheduler(optimizer):
    steps(optimizer, 5, OneCycleLR(optimizer, 0.5, 6, cycle_momentum=False).step)


def with_a_closure(optimizer):
    steps(optimizer)
    assert optimizer.step(lambda: 7) == 7


def with_a_group_added(optimizer):
    steps(optimizer)
    optimizer.add_param_group({"params": [nn.Parameter(torch.ones(9))], "fused": None})
    steps(optimizer)


def with_its_state_loaded(optimizer):
    steps(optimizer)
    saved = copy.deepcopy(optimizer.state_dict())
    steps(optimizer)
    optimizer.load_state_dict(saved)
    steps(optimizer)


def with_a_copy_stepped(optimizer):
    steps(optimizer)
    other = copy.deepcopy(optimizer)
    steps(other)
    return other.param_groups[0]["params"]


@pytest.mark.parametrize(
    "use",
    [
        steps,
        with_hooks,
        with_a_scheduler,
        with_a_closure,
        with_a_group_added,
        with_its_state_loaded,
        with_a_copy_stepped,
    ],
)
def test_the_bits_are_torchs(kind, options, use):
    def outcome(optimizer):
        torch.manual_seed(0)
        returned = use(optimizer)
        weights = [group["params"] for group in optimizer.param_groups]
        return returned or [], weights, optimizer.state_dict()["state"]

    def made(**more):
        weights = [nn.Parameter(torch.linspace(-1, 1, size)) for size in (1, 37)]
        return kind(weights, lr=0.1, **options, **more)

    with fused(direct := made()):
        assert is_direct(direct)
        own = outcome(direct)
    assert not is_direct(direct)
    torch.testing.assert_close(own, outcome(made(fused=True)), rtol=0, atol=0)
