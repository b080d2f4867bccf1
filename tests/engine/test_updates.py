"""Optimizers, schedules, and parameters that are frozen, unused or tied."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.engine.kit import (
    Scalar,
    assert_same_weights,
    column,
    labelled,
    logged,
    loss_is_w,
    train,
)
from trainer import TrainingError


@pytest.mark.parametrize("micro", [None, 1, 3])
def test_a_schedule_counts_updates_whatever_the_accumulation(micro):
    run = train(
        column(*range(8)),
        update={"name": "standard", "schedule": "cosine"},
        global_batch_size=4,
        batch_per_device=micro,
        num_steps=10,
    )
    rates = [(1 + math.cos(math.pi * step / 10)) / 2 for step in range(10)]
    assert list(logged(run, "lr").values()) == pytest.approx(rates)
    assert run.model.w.item() == pytest.approx(-sum(rates))


def test_a_users_own_norm_is_exempt_from_decay():
    class Normed(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.norm = nn.Module()
            self.norm.g = nn.Parameter(torch.ones(2))

    start = Normed()
    run = train(
        column(0),
        lambda self, model, batch: sum(p.sum() for p in model.parameters()) * 0,
        model=lambda: copy.deepcopy(start),
        optimizer={"name": "adamw/no_decay", "lr": 0.1, "weight_decay": 0.1},
    )
    torch.testing.assert_close(run.model.weight, start.weight * 0.99)
    assert torch.equal(run.model.norm.g, start.norm.g)
    assert torch.equal(run.model.bias, start.bias)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.tied = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.rare, self.never = nn.Linear(4, 1), nn.Linear(4, 1)
        self.tied.weight = self.second.weight
        self.first.requires_grad_(False)

    def loss(self, inputs, labels):
        hidden = self.tied(self.second(self.first(inputs)).tanh())
        total, is_rare = hidden.square().sum(), labels == 0
        if is_rare.any():
            total = total + (self.rare(hidden[is_rare]) - 1).square().sum()
        return total / len(inputs)


@pytest.mark.parametrize("micro", [None, 1])
def test_unused_tied_and_later_unfrozen_parameters_train_as_in_a_plain_loop(micro):
    def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
        if self.step == 5:
            self.model.first.requires_grad_(True)

    torch.manual_seed(0)
    plain, data = Heads(), labelled(20, classes=5)
    options = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}
    run = train(
        data,
        lambda self, model, batch: model.loss(*batch),
        model=lambda: copy.deepcopy(plain),
        optimizer={"name": "sgd", **options},
        methods={"fun_per_iter_b4RunNet": fun_per_iter_b4RunNet},
        global_batch_size=2,
        batch_per_device=micro,
    )
    optimizer = torch.optim.SGD(plain.parameters(), **options)
    for step in range(10):
        plain.first.requires_grad_(step >= 5)
        optimizer.zero_grad()
        plain.loss(*data[2 * step : 2 * step + 2]).backward()
        optimizer.step()
    assert_same_weights(run.model, plain)


def test_each_optimizer_of_a_dict_steps_and_logs_its_rate():
    def optimizers(self, model):
        return {k: torch.optim.SGD(model[k].parameters(), lr) for k, lr in (("a", 1), ("b", 3))}

    run = train(
        column(0),
        lambda self, model, batch: model["a"].w + model["b"].w,
        model=lambda: nn.ModuleDict({"a": Scalar(), "b": Scalar()}),
        optimizer=optimizers,
    )
    assert [each.w.item() for each in run.model.values()] == [-1, -3]
    assert (run.metrics["lr"], run.metrics["lr_b"]) == (1, 3)


def test_an_update_needs_no_optimizer_and_may_return_values_to_log():
    def builder(self, model, optimizer):
        assert optimizer is None

        def update(step):
            model.w.data -= step * model.w.grad
            return {"seen": step}

        return update

    run = train(column(0), loss_is_w, "optimizer=", update=builder, num_steps=3)
    assert run.model.w.item() == -3
    assert logged(run, "seen") == {1: 0, 2: 1, 3: 2}


@pytest.mark.parametrize("speed", ["auto", "off"])
@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "SGD", "Adagrad"])
def test_a_sparse_gradient_gives_the_step_of_a_dense_one_where_torch_refuses_it(name, speed):
    plain, tokens = nn.Embedding(5, 2), torch.tensor([0, 1, 1, 4])
    options = {"lr": 0.1, "weight_decay": 0.1 * (name != "Adam")}
    run = train(
        TensorDataset(tokens),
        lambda self, model, batch: model(batch[0]).square().mean(),
        f"runtime.speed={speed}",
        model=lambda: nn.Embedding.from_pretrained(plain.weight.clone(), False, sparse=True),
        optimizer={"name": f"torch.optim:{name}", **options},
        global_batch_size=2,
    )
    optimizer = getattr(torch.optim, name)(plain.parameters(), **options)
    for batch in tokens.split(2):
        optimizer.zero_grad()
        plain(batch).square().mean().backward()
        optimizer.step()
    assert_same_weights(run.model, plain)


def stranger():
    return torch.optim.SGD([nn.Parameter(torch.zeros(7))], 1)


def in_the_state(self, model):
    self.state["other"] = stranger()
    return torch.optim.SGD(model.parameters(), 1)


@pytest.mark.parametrize(
    "stage",
    [
        {"optimizer": lambda self, model: stranger()},
        {"optimizer": in_the_state},
        {"update": lambda self, model, optimizer: lambda step, own=stranger(): own.step()},  # noqa: B008
    ],
)
def test_an_optimizer_with_a_parameter_from_outside_the_model_is_refused(stage):
    with pytest.raises(TrainingError, match=r"shape \(7,\) that isn't the model's"):
        train(column(0), **stage)
