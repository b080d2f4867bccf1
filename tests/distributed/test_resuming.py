"""A stopped run goes on exactly, on the same ranks or on others, under either strategy."""

import random

import pytest
import torch
from torch import nn

from tests.distributed import kit
from tests.distributed.kept_ranks import on_kept_ranks
from tests.distributed.kit import adamw, mlp, rows, squared_error, train, under_both
from tests.distributed.test_models import CASES

SHUFFLED = "epoch_iter.shuffle=true", "epoch_iter.num_epochs=2"


def _part(case, count, stop_at, *options):
    model, loss, hook = case
    return train(
        model, loss, rows(count), *options, optimizer=adamw, before_step=hook, stop_at=stop_at
    )


@under_both
@pytest.mark.parametrize("world_size", [1, 3])
def test_each_step_has_the_same_samples_after_the_ranks_change(strategy, world_size):
    case, options = (mlp, squared_error, None), (*SHUFFLED, "epoch_iter.global_batch_size=12")
    alone = _part(case, 41, None, *options, "output.folder=alone")
    options += (f"distributed.strategy={strategy}",)
    before = on_kept_ranks(2, _part, case, 41, 3, *options)
    after = on_kept_ranks(world_size, _part, case, 41, None, *options)
    assert sorted(after[0].ids) == [3, 4, 5, 6, 7]
    assert kit.joined_ids(before, after) == kit.joined_ids([alone])
    kit.assert_all_hold(after, alone.weights)


def _with_dropout():
    layers = nn.Linear(4, 33), nn.Dropout(0.2), nn.Linear(33, 17), nn.BatchNorm1d(17)
    return nn.Sequential(*layers, nn.Linear(17, 1))


def _stopped_at_each(model, strategy, steps):
    case = model, squared_error, None
    options = *SHUFFLED, "epoch_iter.global_batch_size=9", f"distributed.strategy={strategy}"
    undisturbed = _part(case, 36, None, *options, "output.folder=undisturbed")
    for step in steps:
        _part(case, 36, step, *options)
    return undisturbed.weights, _part(case, 36, None, *options).weights


@under_both
@pytest.mark.parametrize("model", [mlp, _with_dropout])
def test_three_ranks_resume_to_the_same_bits(model, strategy):
    for undisturbed, resumed in on_kept_ranks(3, _stopped_at_each, model, strategy, [1, 4, 6]):
        kit.assert_identical(resumed, undisturbed)
    assert kit.logged("train_loss") == kit.logged("train_loss", "undisturbed")


@pytest.mark.parametrize(
    "layouts",
    [
        [("ddp", 2), ("fsdp", 2), ("ddp", 2)],
        [("fsdp", 2), ("fsdp", 3), ("ddp", 1)],
        [("ddp", 1), ("fsdp", 4), ("fsdp", 2)],
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["unfrozen later", "rare head"])
def test_a_checkpoint_resumes_under_any_strategy_and_ranks(layouts, name):
    model, loss, hook = case = CASES[name]
    for (strategy, world_size), stop_at in zip(layouts, [3, 6, None], strict=True):
        ranks = on_kept_ranks(
            world_size, _part, case, 37, stop_at, f"distributed.strategy={strategy}"
        )
    assert min(ranks[0].ids) == 6
    expected = kit.plain_loop(model, loss, kit.in_batches(rows(37), 4), adamw, hook)
    kit.assert_all_hold(ranks, expected)


def _drifting(strategy):
    """Training moves the weight from 0 to -4, and the test loss is least at -2."""

    def loss(model, _):
        return model.w.sum() if model.training else (model.w + 2).square().sum()

    options = f"distributed.strategy={strategy}", "output.best.metric=test_loss"
    options += "epoch_iter.num_train_iteration_per_test=1", "output.keep_checkpoints=1"
    for stop_at in (3, None):
        more = {"test": rows(2), "optimizer": kit.bare_sgd, "stop_at": stop_at}
        ended = train(kit.Weight, loss, rows(16), *options, **more)
    return ended


@under_both
def test_every_rank_ends_with_the_best_weights(strategy):
    kit.assert_all_hold(on_kept_ranks(2, _drifting, strategy), {"w": torch.tensor([-2.0])})


def _weighted(model, batch):
    weights = batch["id"] % 3 + 1.0
    errors = (model(batch["x"]) - batch["y"]).square().flatten()
    return {"loss": (errors * weights).sum() / weights.sum(), "weight": weights.sum()}


@pytest.mark.parametrize("seed", range(20))
def test_any_layout_and_stopping_point_agree_with_a_plain_loop(seed):
    draw = random.Random(seed)
    count, size = draw.randint(1, 30), draw.randint(1, 12)
    per_epoch = -(-count // size)

    def part(stop_at):
        options = *SHUFFLED, f"epoch_iter.global_batch_size={size}", f"seed={seed}"
        options += (f"epoch_iter.batch_per_device={draw.randint(1, size)}",)
        options += (f"distributed.strategy={draw.choice(['ddp', 'fsdp'])}",)
        return on_kept_ranks(
            draw.randint(1, 4), _part, (mlp, _weighted, None), count, stop_at, *options
        )

    before, after = part(draw.randint(1, 2 * per_epoch - 1)), part(None)
    steps, data = kit.joined_ids(before, after), rows(count)
    assert list(map(len, steps)) == 2 * list(map(len, kit.in_batches(data, size)))
    for epoch in (steps[:per_epoch], steps[per_epoch:]):
        assert sorted(index for ids in epoch for index in ids) == list(range(count))
    batches = [[data[index] for index in ids] for ids in steps]
    kit.assert_all_hold(after, kit.plain_loop(mlp, _weighted, batches, adamw))
