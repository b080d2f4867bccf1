"""Small models and runs for the algorithms' tests."""

import copy
import json

import torch
from torch import nn
from torch.nn import functional

from tests.engine.kit import train


def listed(*algorithms):
    return f"algorithms={json.dumps(algorithms)}"


def only_the_loss(self, model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return make()


def linear(inputs=4, classes=3):
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(inputs, classes)))


def train_a_copy(model, data, forward, *overrides, **options):
    return train(data, forward, *overrides, model=lambda: copy.deepcopy(model), **options)


def stepped(model, loss, lr=1.0):
    """A copy of `model`, after a step of plain SGD on `loss(model)`."""
    model = copy.deepcopy(model)
    loss(model).backward()
    torch.optim.SGD(model.parameters(), lr).step()
    return model


def batches_seen(data, *overrides, **options):
    """What the forward pass gets in training."""
    seen = []

    def forward(self, model, batch):
        if model.training:
            seen.append(batch)
        return model.w * 1

    train(data, forward, *overrides, **options)
    return seen
