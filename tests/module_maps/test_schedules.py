import math

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from tests.module_maps.experiments import given, logged, refusal, stop_at, train
from tests.support import write
from trainer import OptsError, registerModuleMap

STEPS = 10


def stages(schedule, warmup=0):
    return {
        **given(nn.Linear(1, 2), torch.ones(40, 1), torch.arange(40) % 2),
        "optimizer": {"name": "sgd", "lr": 1.0, "momentum": 0.5},
        "update": {"name": "standard", "schedule": schedule, "warmup": warmup},
        "steps": STEPS,
        "batch": 2,
    }


def torchs_rates(make_scheduler, watched=None):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0, 0.5)
    scheduler, found = make_scheduler(optimizer), []
    for step in range(STEPS):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*[watched[step]] if watched else ())
    return found


def one_cycle(optimizer, **options):
    return lr_scheduler.OneCycleLR(optimizer, 1.0, STEPS, **options)


WARMED_LINE = [0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8]
WARMED_ROOT = [0.5, 1, *(math.sqrt(2 / t) for t in range(2, STEPS))]
SLOW_ROOT = [math.sqrt(4 / (4 + t)) for t in range(STEPS)]
OTHER_CYCLE = torchs_rates(lambda o: one_cycle(o, pct_start=0.5, div_factor=5, final_div_factor=2))


@pytest.mark.parametrize(
    ("name", "options", "warmup", "expected"),
    [
        ("linear", {"final": 0.2}, 0, torchs_rates(lambda o: lr_scheduler.LinearLR(o, 1, 0.2, 10))),
        ("linear", {}, 2, WARMED_LINE),
        ("linear", {}, 0.2, WARMED_LINE),
        ("polynomial", {}, 0, torchs_rates(lambda o: lr_scheduler.PolynomialLR(o, 10, 2))),
        ("polynomial", {"power": 3}, 2, [0.5, *(each**3 for each in WARMED_LINE[1:])]),
        ("inverse_sqrt", {}, 2, WARMED_ROOT),
        ("inverse_sqrt", {}, 0.2, WARMED_ROOT),
        ("inverse_sqrt", {"timescale": 4}, 0, SLOW_ROOT),
        ("inverse_sqrt", {"timescale": 0.4}, 0, SLOW_ROOT),
        ("wsd", {"decay": 4}, 2, [0.5, *[1] * 6, 0.75, 0.5, 0.25]),
        ("wsd", {"decay": 0.4, "final": 0.2}, 0.2, [0.5, *[1] * 6, 0.8, 0.6, 0.4]),
        ("wsd", {"decay": 3, "shape": "cosine"}, 0, [*[1] * 8, 0.75, 0.25]),
        ("wsd", {"decay": 4, "shape": "sqrt"}, 0, [*[1] * 7, 0.5, 1 - 0.5**0.5, 1 - 0.75**0.5]),
        ("one_cycle", {}, 0, torchs_rates(one_cycle)),
        ("one_cycle", {"rise": 5, "initial": 0.2, "final": 0.1}, 0, OTHER_CYCLE),
    ],
)
def test_rates_equal_torchs_or_those_worked_by_hand(name, options, warmup, expected):
    train(**stages({"name": name, **options}, warmup))
    assert logged("lr") == pytest.approx(expected)


def phases(optimizer):
    return [lr_scheduler.ConstantLR(optimizer, 0.5, 2), lr_scheduler.ExponentialLR(optimizer, 0.9)]


BY_PATH = {
    "StepLR": {"step_size": 3, "gamma": 0.5},
    "MultiStepLR": {"milestones": [2, 7]},
    "ConstantLR": {"factor": 0.5, "total_iters": 6},
    "LinearLR": {"total_iters": 7},
    "ExponentialLR": {"gamma": 0.8},
    "PolynomialLR": {"total_iters": 8, "power": 2},
    "CosineAnnealingLR": {"T_max": 7},
    "CosineAnnealingWarmRestarts": {"T_0": 2, "T_mult": 2},
    "CyclicLR": {"base_lr": 0.1, "max_lr": 1.0, "step_size_up": 3, "mode": "triangular2"},
    "OneCycleLR": {"max_lr": 2.0, "total_steps": STEPS},
}
BY_FACTORY = {
    "LambdaLR": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda t: 1 / (1 + t)),
    "MultiplicativeLR": lambda optimizer: lr_scheduler.MultiplicativeLR(optimizer, lambda t: 1 / t),
    "SequentialLR": lambda optimizer: lr_scheduler.SequentialLR(optimizer, phases(optimizer), [6]),
    "ChainedScheduler": lambda optimizer: lr_scheduler.ChainedScheduler(phases(optimizer)),
}


@pytest.mark.parametrize(
    "name", sorted({*lr_scheduler.__all__} - {"LRScheduler", "ReduceLROnPlateau"})
)
def test_each_of_torchs_schedulers_warms_up_and_resumes(name):
    if name in BY_FACTORY:
        registerModuleMap({"own": BY_FACTORY[name]})
        schedule, expected = "own", torchs_rates(BY_FACTORY[name])
    else:
        schedule = {"name": f"torch.optim.lr_scheduler:{name}", **BY_PATH[name]}
        expected = torchs_rates(lambda o: getattr(lr_scheduler, name)(o, **BY_PATH[name]))
    experiment = stages(schedule, warmup=5)
    stop_at(3, **experiment)
    train(**experiment)
    assert logged("lr") == pytest.approx([r * min(1, (t + 1) / 5) for t, r in enumerate(expected)])


@pytest.mark.parametrize(
    ("name", "shares", "steps"),
    [
        ("CosineAnnealingLR", {"T_max": 1.0}, {"T_max": 10}),
        ("MultiStepLR", {"milestones": [1, 0.5]}, {"milestones": [1, 5]}),
        ("OneCycleLR", {"max_lr": 1.0, "total_steps": 1.0}, {"max_lr": 1.0, "total_steps": 10}),
    ],
)
def test_torchs_schedulers_take_shares_of_the_run(name, shares, steps):
    train(**stages({"name": f"torch.optim.lr_scheduler:{name}", **shares}))
    expected = torchs_rates(lambda optimizer: getattr(lr_scheduler, name)(optimizer, **steps))
    assert logged("lr") == pytest.approx(expected)


def test_a_scheduler_follows_the_step_when_a_step_updates_twice_or_not_at_all():
    source = """
        def run_training_net(self, batches):
            self.compute_gradients(batches)
            for _ in range(2 * (self.step % 3 == 0)):
                self.update_parameters()
    """
    schedule = {"name": "torch.optim.lr_scheduler:ExponentialLR", "gamma": 0.5}
    train(f"override={write('uneven.py', source)}", **stages(schedule))
    assert logged("lr")[::3] == [1, 0.5**3, 0.5**6, 0.5**9]


LOSSES = [5, 4, 4, 3.99, 4, 3, 3, 3, 3, 3]
WATCHING = {"factor": 0.5, "patience": 1, "threshold": 0.01}
TORCHS_PLATEAU = "torch.optim.lr_scheduler:ReduceLROnPlateau"


@pytest.mark.parametrize(
    ("schedule", "floor"),
    [
        ({"name": "plateau", "final": 0.2}, 0.2),
        ({"name": "plateau", "metric": "val_score", "mode": "max"}, 0),
        ({"name": TORCHS_PLATEAU}, 0),
    ],
)
def test_a_plateau_drops_where_torchs_does_across_a_resume(schedule, floor):
    source = f"""
        def run_testing_net(self, split):
            loss = {LOSSES}[self.step - 1]
            return {{split + "_loss": loss, split + "_score": -loss}}
    """
    every_step = "input.val=0.2", "epoch_iter.num_train_iteration_per_test=1"
    overrides = f"override={write('scripted.py', source)}", *every_step
    experiment = stages({**schedule, **WATCHING})
    stop_at(4, *overrides, **experiment)
    stop_at(8, *overrides, **experiment)
    train(*overrides, **experiment)
    expected = torchs_rates(
        lambda o: lr_scheduler.ReduceLROnPlateau(o, min_lr=floor, **WATCHING), LOSSES
    )
    assert logged("lr") == expected == [*[1] * 4, *[0.5] * 4, *[0.25] * 2]


@pytest.mark.parametrize(
    ("schedule", "overrides", "cause"),
    [
        ("plateau", [], "no val split"),
        (TORCHS_PLATEAU, [], "set input.val"),
        ({"name": TORCHS_PLATEAU, "mode": "max"}, ["input.val=0.2"], "should fall"),
        ({"name": "plateau", "metric": "val_accuracy"}, ["input.val=0.2"], "needs a mode"),
        ({"name": "torch.optim.lr_scheduler:MultiStepLR", "milestones": [2.5]}, [], "2.5"),
        ({"name": "wsd", "decay": 1.5}, [], "decay"),
        ({"name": "torch.optim.lr_scheduler:OneCycleLR", "max_lr": 1}, [], "total_steps"),
        ({"name": "torch.optim.lr_scheduler:LambdaLR", "lr_lambda": "f"}, [], "not callable"),
    ],
)
def test_a_schedule_that_cant_work_is_refused(schedule, overrides, cause):
    assert cause in refusal(*overrides, **stages(schedule))


def test_a_metric_that_isnt_one_number_cant_be_watched():
    source = """
        def run_testing_net(self, split):
            return {"val_loss": [1, 2]}
    """
    overrides = f"override={write('listed.py', source)}", "input.val=0.5"
    with pytest.raises(OptsError, match="isn't one number"):
        train(*overrides, "epoch_iter.num_train_iteration_per_test=1", **stages("plateau"))


def test_a_factory_that_returns_nothing_is_refused():
    registerModuleMap({"forgetful": lambda optimizer: None})
    assert "must return a scheduler" in refusal(**stages("forgetful"))


def test_a_scheduler_that_ends_before_the_run_is_named():
    schedule = {"name": "torch.optim.lr_scheduler:OneCycleLR", "max_lr": 1, "total_steps": 5}
    with pytest.raises(OptsError, match="OneCycleLR: Tried to step"):
        train(**stages(schedule))
