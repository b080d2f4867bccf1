"""ema and swa."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.optim import swa_utils

from tests.algorithms.kit import listed, only_the_loss, seeded, train_a_copy
from tests.engine.kit import (
    Scalar,
    assert_same_weights,
    column,
    ids,
    labelled,
    logged,
    loss_is_w,
    sgd,
    train,
    train_with_a_stop,
)

HALF = listed({"name": "ema", "decay": 0.5})


def saved(run):
    return load_file(run.folder / "model.safetensors")


def test_evaluation_sees_the_average_and_training_goes_on_from_the_weights():
    run = train({"train": ids(1), "test": ids(1)}, loss_is_w, HALF, num_epochs=3)
    assert logged(run, "test_loss") == {1: -0.5, 2: -1.25, 3: -2.125}
    assert logged(run, "train_loss") == {1: 0, 2: -1, 3: -2}
    assert saved(run)["w"] == run.model.w == -2.125


def test_a_finished_run_that_is_made_longer_goes_on_from_the_weights():
    train(ids(1), loss_is_w, HALF, num_epochs=2, folder="run")
    assert train(ids(1), loss_is_w, HALF, num_epochs=3, folder="run").model.w == -2.125


def test_an_overflow_advances_neither_optimizer_nor_schedule_nor_average():
    attempts = []

    def forward(self, model, batch):
        attempts.append(self.step)
        # At the first scale, 2**16, fp16 holds a gradient of 0.25 but not one of 1.
        return model.w.half().float() * batch[0].mean()

    update = {"name": "standard", "schedule": {"name": "step", "every": 1, "gamma": 0.5}}
    data = column(0.25, 1, 0.5, 0.25)
    run = train(data, forward, HALF, "runtime.precision=fp16", update=update, global_batch_size=1)
    assert attempts == [0, 1, 1, 2, 3]
    assert logged(run, "lr") == {1: 1, 2: 0.5, 3: 0.25, 4: 0.125}
    assert run.model.w == -(0.25 / 16 + 0.75 / 8 + 0.875 / 4 + 0.90625 / 2)


@pytest.mark.parametrize(
    ("algorithm", "rule", "taken"),
    [
        ({"name": "ema", "decay": 0.7}, swa_utils.get_ema_avg_fn(0.7), range(11)),
        ({"name": "swa", "start": 0.4, "every": 2}, swa_utils.get_swa_avg_fn(), [6, 8, 10]),
    ],
)
def test_the_average_is_torchs(algorithm, rule, taken):
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 3)))
    data = labelled(8)
    run = train_a_copy(
        model, data, only_the_loss, listed(algorithm), optimizer=sgd(0.1), num_steps=10
    )
    average = swa_utils.AveragedModel(model, avg_fn=rule, use_buffers=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(11):
        if step in taken:
            average.update_parameters(model)
        optimizer.zero_grad()
        only_the_loss(None, model, data.tensors).backward()
        optimizer.step()
    average.module[1].num_batches_tracked.fill_(10)
    assert_same_weights(run.model, average.module)


@pytest.mark.parametrize("stop", [None, 4])
def test_the_best_average_is_what_is_saved_and_tested(stop):
    def forward(self, model, batch):
        return model.w * 1 if model.training else (model.w + 2).abs()

    splits = dict.fromkeys(["train", "val", "test"], ids(1))
    arguments = splits, forward, HALF, "input.val=true", "output.best.metric=val_loss"
    run = (
        train_with_a_stop(stop, *arguments, num_epochs=6)
        if stop
        else train(*arguments, num_epochs=6)
    )
    # The weights themselves were best at step 2.
    assert saved(run)["w"] == -2.125
    assert run.metrics["val_loss"] == run.metrics["test_loss"] == 0.125


class Buffers(Scalar):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("calls", torch.zeros(()))
        self.low = nn.Parameter(torch.ones((), dtype=torch.bfloat16))


def test_a_mask_of_infinities_stays_and_a_buffer_that_is_assigned_anew_is_followed():
    def forward(self, model, batch):
        model.calls = model.calls + 1
        return model.w * 1

    run = train(ids(1), forward, HALF, model=Buffers, num_epochs=2)
    assert (run.model.mask.tolist(), run.model.calls) == ([0, -torch.inf], 1.25)


def test_the_average_of_a_bf16_weight_moves_by_less_than_its_rounding():
    def forward(self, model, batch):
        return model.low.float() * -(self.step == 0)

    run = train(ids(1), forward, listed("ema/mean_teacher"), model=Buffers, num_steps=50)
    assert run.model.low.item() == pytest.approx(2 - 0.999**50, abs=0.005)


def test_an_algorithm_is_never_handed_its_own_stand_ins():
    class Doubles:
        def on_weights(self, trainer, weights):
            return {name: 2 * weight for name, weight in weights.items()}

    splits = dict.fromkeys(["train", "val", "test"], ids(1))
    run = train(splits, loss_is_w, listed("Doubles"), "input.val=true", named={"Doubles": Doubles})
    assert run.metrics["val_loss"] == run.metrics["test_loss"] == saved(run)["w"] == -2


def test_a_run_too_short_for_its_average_says_so(caplog):
    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        self.request_stop()

    train(ids(1), loss_is_w, listed("ema"), num_steps=10)
    stopping = {"fun_per_iter_aftRunNet": fun_per_iter_aftRunNet}
    train(ids(1), loss_is_w, listed("swa"), methods=stopping, num_steps=10)
    assert "still 90% of the average" in caplog.text
    assert "swa: the final weights are from before it began" in caplog.text
