import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

from tests.module_maps.experiments import assert_same_weights, given, logged, refusal, train
from tests.support import write


def rates(*overrides, **options):
    train("optimizer.lr=0.1", *overrides, update={"name": "standard", **options}, steps=10)
    return logged("lr")


def torchs_rates(make_scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler, found = make_scheduler(optimizer), []
    for _ in range(10):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return pytest.approx(found)


def warmed_cosine(optimizer):
    phases = [
        lr_scheduler.LinearLR(optimizer, 1 / 4, total_iters=3),
        lr_scheduler.CosineAnnealingLR(optimizer, 6),
    ]
    return lr_scheduler.SequentialLR(optimizer, phases, [4])


@pytest.mark.parametrize(
    ("schedule", "warmup", "torchs"),
    [
        ("constant", 0, lambda o: lr_scheduler.ConstantLR(o, 1.0)),
        ("constant", 5, lambda o: lr_scheduler.LinearLR(o, 1 / 5, total_iters=4)),
        ("cosine", 0, lambda o: lr_scheduler.CosineAnnealingLR(o, 10)),
        (
            {"name": "cosine", "final": 0.1},
            0,
            lambda o: lr_scheduler.CosineAnnealingLR(o, 10, 0.01),
        ),
        ("cosine", 4, warmed_cosine),
        ("cosine", 0.4, warmed_cosine),
        ("step", 0, lambda o: lr_scheduler.MultiStepLR(o, [5, 8])),
        (
            {"name": "step", "milestones": [1, 0.7]},
            0,
            lambda o: lr_scheduler.MultiStepLR(o, [1, 7]),
        ),
        ({"name": "step", "every": 3, "gamma": 0.5}, 0, lambda o: lr_scheduler.StepLR(o, 3, 0.5)),
    ],
)
def test_rates_equal_those_of_torchs_schedulers(schedule, warmup, torchs):
    assert rates(schedule=schedule, warmup=warmup) == torchs_rates(torchs)


@pytest.mark.parametrize("options", [{"every": 0}, {"every": 2, "milestones": [3]}])
def test_an_unclear_step_schedule_is_refused(options):
    update = {"name": "standard", "schedule": {"name": "step", **options}}
    assert "either milestones" in refusal(update=update)


def test_a_rate_that_a_hook_halves_stays_halved():
    source = """
        def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
            if self.step == 5:
                self.optimizer.param_groups[0]["lr"] /= 2
    """
    expected = [0.05 * (1 + math.cos(math.pi * t / 10)) / (1 + (t >= 5)) for t in range(10)]
    found = rates(f"override={write('halve.py', source)}", schedule="cosine")
    assert found == pytest.approx(expected)


@pytest.fixture
def problem():
    torch.manual_seed(0)
    return nn.Linear(4, 3), 3 * torch.randn(8, 4), torch.arange(8) % 3


def test_standard_clips_the_whole_gradient_and_schedules_each_group(problem):
    model, inputs, labels = problem
    trainer = train(
        "epoch_iter.batch_per_device=3",
        **given(*problem),
        optimizer={"name": "sgd", "lr": 0.5, "groups": [{"pattern": "bias", "lr": 2.0}]},
        update={"name": "standard", "schedule": "cosine", "clip_norm": 0.5},
        steps=5,
    )
    groups = [{"params": [model.weight]}, {"params": [model.bias], "lr": 2.0}]
    optimizer = torch.optim.SGD(groups, 0.5)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 5)
    for _ in range(5):
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.5) > 0.5
        optimizer.step()
        scheduler.step()
    assert_same_weights(trainer.model, model)


NESTEROV = {
    "name": "nesterov_step",
    "lr": 0.01,
    "reference_batch_size": 2,
    "weight_decay": 0.1,
    "warmup_epochs": 3,
    "decay_epochs": [4, 5],
}


def test_nesterov_step_equals_the_update_worked_by_hand(problem):
    model, inputs, labels = problem
    trainer = train(**given(*problem), optimizer=None, update=NESTEROV, steps=6)
    expected, velocities = [0.01, 0.02, 0.03, 0.04, 0.004, 0.0004], {"weight": 0, "bias": 0}
    for rate in expected:
        model.zero_grad()
        functional.cross_entropy(model(inputs), labels).backward()
        for name, parameter in model.named_parameters():
            gradient = parameter.grad + 0.1 * parameter.data * (name == "weight")
            velocities[name] = 0.9 * velocities[name] + gradient
            parameter.data -= rate * (gradient + 0.9 * velocities[name])
    assert logged("lr") == pytest.approx(expected)
    assert_same_weights(trainer.model, model)


def test_nesterov_step_counts_epochs_and_scales_by_the_global_batch_not_the_micro_batch():
    update = {**NESTEROV, "warmup_epochs": 1, "decay_epochs": [2]}
    train("epoch_iter.batch_per_device=2", optimizer=None, update=update, steps=5)
    assert logged("lr") == pytest.approx([0.01, 0.025, 0.04, 0.04, 0.004])


@pytest.mark.parametrize(
    "stages",
    [
        {"optimizer": None, "update": NESTEROV},
        {"optimizer": "adamw/no_decay", "update": {"name": "standard", "warmup": 5}},
    ],
    ids=["nesterov_step", "standard"],
)
def test_a_run_made_longer_keeps_its_momentum_and_rate(stages):
    whole = train("output.folder=whole", **stages, steps=7).model
    train(**stages, steps=3)
    resumed = train(**stages, steps=7).model
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_an_update_and_an_optimizer_that_dont_go_together_are_refused():
    assert "optimizer" in refusal(update="nesterov_step", optimizer="sgd")
    assert "optimizer" in refusal(update="standard", optimizer=None)
