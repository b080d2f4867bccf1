"""Ranks choose together, and none waits for another that has no trace."""

import math
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import Subset

from tests.engine.kit import train, train_with_a_stop
from tests.ranks import on_ranks
from tests.speed import kit
from tests.speed.kit import (
    AUTO,
    IMAGES,
    OFF,
    OPTIONS,
    ROWS,
    ConvNet,
    assert_same_run,
    cross_entropy,
    used,
    why_not,
)
from trainer import planning
from trainer.speed import tracing


def linear():
    return nn.Linear(4, 3)


def resumed_exactly():
    options = {**OPTIONS, "model": lambda: ConvNet(0.25)}
    undisturbed = train(IMAGES, cross_entropy, AUTO, **options)
    assert "rewrites.dropout_by_bits" in used(undisturbed)
    for stop in (2, 4):
        assert_same_run(
            train_with_a_stop(stop, IMAGES, cross_entropy, AUTO, **options), undisturbed
        )


def as_if_off(data=ROWS, forward=cross_entropy, **options):
    options = {**OPTIONS, "model": linear, **options}
    runs = [train(data, forward, speed, **options) for speed in (AUTO, OFF)]
    assert_same_run(*runs, tolerance=1e-5)
    return runs[0]


def with_empty_shares():
    assert "trace" in used(as_if_off(global_batch_size=1))
    assert "trace" in used(as_if_off(Subset(ROWS, range(9))))


def with_a_pass_that_talks():
    def forward(self, model, batch):
        size = batch[0].square().mean()
        dist.all_reduce(size)
        return cross_entropy(self, model, batch) / size

    assert "ranks talk" in why_not(as_if_off(forward=forward), "trace")


def with_one_rank_that_cannot_trace(rank):
    made = tracing.Trace.__init__
    if dist.get_rank() == rank:
        tracing.Trace.__init__ = lambda *_: 1 / 0
    assert ("trace" in used(as_if_off(num_steps=6 + rank))) == (rank != 0)
    tracing.Trace.__init__ = made


def with_one_host_replaced():
    options = {**OPTIONS, "model": linear, "folder": "replaced"}
    train(ROWS, cross_entropy, AUTO, **{**options, "num_steps": 4})
    if dist.get_rank():
        planning.machine = lambda device: {"processor": "another"}
    assert kit.notes(train(ROWS, cross_entropy, AUTO, **options))["trace"]["from_step"] == 7


def with_noise_from_an_optimizers_hook():
    def gen_optimizer_fun(self, model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        optimizer.register_step_pre_hook(lambda *_: [model.bias.grad.add_(torch.randn(3)), None][1])
        return optimizer

    run = train(ROWS, cross_entropy, AUTO, model=linear, optimizer=gen_optimizer_fun)
    return run.model.bias.tolist()


def all_of_them():
    kit.hurry(setattr, least_gain=-math.inf)
    os.environ["MODMAP_CACHE"] = f"cache-{dist.get_rank()}"  # As on hosts with no shared home.
    resumed_exactly()
    with_empty_shares()
    with_a_pass_that_talks()
    for rank in (0, 1):
        with_one_rank_that_cannot_trace(rank)
    with_one_host_replaced()
    return with_noise_from_an_optimizers_hook()


def test_two_ranks():
    first, second = on_ranks(2, all_of_them)
    assert first == second
