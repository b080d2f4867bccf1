"""A step and an evaluation give the one-process answer on any ranks, under either strategy."""

import gc
import math
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

from tests.distributed import kit
from tests.distributed.kept_ranks import on_kept_ranks
from tests.distributed.kit import Weight, mlp, rows, squared_error, train, under_both
from tests.ranks import on_ranks
from trainer import OptsError, TrainingError


def _uneven_targets(strategy, shape):
    def loss(model, batch):
        targets = batch[~batch.isnan()]
        return {"loss": (model.w - targets).square().mean(), "weight": len(targets)}

    def optimizer(model):
        return torch.optim.SGD(model.parameters(), lr=0.1)

    data = list(torch.tensor([[1, math.nan, math.nan], [3, 3, 3]]))
    strategy = f"distributed.strategy={strategy}"
    return train(lambda: Weight(shape), loss, data, strategy, optimizer=optimizer)


@under_both
@pytest.mark.parametrize("shape", [(), (1,)])
def test_ranks_count_by_the_weight_of_their_share(strategy, shape):
    for rank in on_kept_ranks(2, _uneven_targets, strategy, shape):
        assert rank.weights["w"].item() == pytest.approx(0.5)


def _short_last_batch(strategy):
    options = f"distributed.strategy={strategy}", "epoch_iter.batch_per_device=1"
    data = list(torch.zeros(5))
    return train(Weight, lambda model, _: model.w.sum(), data, *options, optimizer=kit.bare_sgd)


@under_both
def test_a_rank_with_no_share_of_the_last_batch_adds_nothing(strategy):
    for rank in on_kept_ranks(3, _short_last_batch, strategy):
        assert rank.weights["w"].item() == pytest.approx(-2)


def _accuracy(strategy, count):
    def loss(model, batch):
        scores = torch.tensor([1.0, 0.0]).expand(len(batch), 2) + 0 * model.w
        return {"loss": scores.mean() + batch.float().mean(), "prediction": scores, "target": batch}

    labels = list(torch.tensor([0, 1, 1, 1, 1]))
    options = f"distributed.strategy={strategy}", "output.meters=[accuracy]"
    return train(Weight, loss, labels, *options, test=labels[:count]).result["metrics"]


@under_both
@pytest.mark.parametrize("count", [5, 1])
def test_evaluation_counts_each_sample_once(strategy, count):
    for metrics in on_kept_ranks(2, _accuracy, strategy, count):
        assert metrics["test_accuracy"] == pytest.approx(1 / count)
        assert metrics["test_loss"] == pytest.approx(0.5 + (count - 1) / count)


def _cosine(*options):
    train(mlp, squared_error, rows(40), "update=standard", "update.schedule=cosine", *options)


@under_both
@pytest.mark.parametrize("micro_batch", [1, 2])
def test_the_schedule_ignores_ranks_and_accumulation(strategy, micro_batch):
    options = f"distributed.strategy={strategy}", f"epoch_iter.batch_per_device={micro_batch}"
    on_kept_ranks(2, _cosine, *options)
    expected = [0.05 * (1 + math.cos(math.pi * step / 10)) for step in range(10)]
    assert kit.logged("lr") == pytest.approx(expected)


def _normed():
    return nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))


def _two_centres():
    return [{**row, "x": row["x"] + 10 * (row["id"] % 8 >= 4)} for row in rows(24)]


def _batch_norm(strategy):
    options = f"distributed.strategy={strategy}", "epoch_iter.global_batch_size=8"
    return train(_normed, squared_error, _two_centres(), *options, test=_two_centres())


@under_both
def test_the_logged_metric_is_that_of_the_saved_buffers(strategy):
    ranks = on_kept_ranks(2, _batch_norm, strategy)
    model = _normed().eval()
    model.load_state_dict(kit.saved_weights())
    expected = squared_error(model, torch.utils.data.default_collate(_two_centres())).item()
    assert kit.logged("test_loss") == pytest.approx([expected], rel=1e-5)
    assert model[0].running_mean.abs().max() < 1  # Rank 0's, whose inputs centre on 0.
    kit.assert_all_hold(ranks, model.state_dict())


class Encoder(Weight):
    def encode(self, x):
        return self.w * x


def _by_another_method(strategy):
    data, option = list(torch.tensor([1.0, 3.0])), f"distributed.strategy={strategy}"
    return train(Encoder, lambda m, x: m.encode(x).mean(), data, option, optimizer=kit.bare_sgd)


@under_both
def test_a_method_other_than_forward_is_synced(strategy):
    assert [
        rank.weights["w"].item() for rank in on_kept_ranks(2, _by_another_method, strategy)
    ] == [
        -2,
        -2,
    ]


def _nan_on_rank_one(strategy):
    def loss(model, batch, self):
        return squared_error(model, batch) * (math.nan if (self.rank, self.step) == (1, 3) else 1)

    options = f"distributed.strategy={strategy}", "output.checkpoint_every_steps=1"
    with pytest.raises(TrainingError, match="loss is nan at step 3"):
        train(mlp, loss, rows(40), *options, takes_self=True)
    return train(mlp, squared_error, rows(40), *options)


@under_both
def test_nan_on_one_rank_stops_all_and_spoils_nothing_saved(strategy):
    ranks = on_ranks(2, _nan_on_rank_one, strategy)
    assert min(ranks[0].ids) == 3
    kit.assert_all_hold(ranks, kit.plain_loop(mlp, squared_error, kit.in_batches(rows(40), 4)))


def _masked(model, batch):
    kept = batch["id"] % 4 < 2
    return {"loss": (model(batch["x"]) - batch["y"])[kept].square().mean(), "weight": kept.sum()}


def _one_rank_masked(strategy):
    return train(mlp, _masked, rows(12), f"distributed.strategy={strategy}")


@under_both
def test_a_rank_whose_labels_are_all_masked_adds_nothing(strategy):
    ranks = on_kept_ranks(2, _one_rank_masked, strategy)
    kit.assert_all_hold(ranks, kit.plain_loop(mlp, _masked, kit.in_batches(rows(12), 4)))


def _towers():
    return nn.ModuleDict({"left": nn.Linear(4, 3), "right": nn.Linear(4, 3)})


def _info_nce(model, batch, self=None):
    left, right = model["left"](batch["x"]), model["right"](batch["x"].flip(1))
    if self:
        left, right = self.gather(left), self.gather(right)
    return functional.cross_entropy(left @ right.T, torch.arange(len(left)))


def _contrastive(strategy):
    options = f"distributed.strategy={strategy}", "epoch_iter.global_batch_size=8"
    more = {"whole_batch": True, "takes_self": True, "test": rows(8, seed=1)}
    with pytest.raises(OptsError, match="can't be accumulated"):
        train(_towers, _info_nce, rows(18), *options, "epoch_iter.batch_per_device=2", **more)
    return train(_towers, _info_nce, rows(18), *options, **more)


@under_both
@pytest.mark.parametrize("world_size", [2, 3])
def test_a_contrastive_loss_sees_the_whole_batch(strategy, world_size):
    ranks, model = on_ranks(world_size, _contrastive, strategy), _towers()
    model.load_state_dict(kit.plain_loop(_towers, _info_nce, kit.in_batches(rows(18), 8)))
    kit.assert_all_hold(ranks, model.state_dict())
    expected = _info_nce(model, torch.utils.data.default_collate(rows(8, seed=1))).item()
    assert kit.logged("test_loss") == pytest.approx([expected], rel=1e-5)


def _overflowing(strategy):
    """Rank 1's gradient is too large for fp16 at the first loss scales."""
    options = f"distributed.strategy={strategy}", "runtime.precision=fp16"

    def loss(model, x):
        return functional.linear(x, model.w).float().mean()

    data = list(torch.tensor([[1.0], [999.0]]))
    return train(lambda: Weight((1, 1)), loss, data, *options, optimizer=kit.bare_sgd)


@under_both
def test_an_fp16_overflow_on_one_rank_is_tried_again_on_all(strategy):
    for rank in on_kept_ranks(2, _overflowing, strategy):
        assert rank.weights["w"].item() == pytest.approx(-500, rel=1e-3)


def _clipped(strategy):
    options = f"distributed.strategy={strategy}", "epoch_iter.batch_per_device=1"
    return train(mlp, squared_error, rows(14), "update=standard", "update.clip_norm=0.1", *options)


@under_both
def test_clipping_sees_the_whole_gradient(strategy):
    expected = kit.plain_loop(mlp, squared_error, kit.in_batches(rows(14), 4), clip=0.1)
    kit.assert_all_hold(on_kept_ranks(3, _clipped, strategy), expected)


def _numbers_reduced(strategy, micro_batch):
    """Counted by torch's profiler, which sees every collective however it is called."""

    def wide():
        return nn.Sequential(nn.Linear(4, 500), nn.Linear(500, 1))

    options = f"distributed.strategy={strategy}", f"epoch_iter.batch_per_device={micro_batch}"
    options += "epoch_iter.global_batch_size=8", f"output.folder=run-{micro_batch}"
    with torch.profiler.profile(record_shapes=True) as profile:
        train(wide, squared_error, rows(24), *options)
    sums = [e for e in profile.events() if e.name in ("gloo:all_reduce", "gloo:reduce_scatter")]
    sizes = [math.prod(event.input_shapes[0]) for event in sums]
    return sum(size for size in sizes if size >= 250)


@under_both
@pytest.mark.parametrize("micro_batch", [4, 1])
def test_gradients_are_reduced_once_a_step(strategy, micro_batch):
    parameters, steps = 3001, 3
    for reduced in on_ranks(2, _numbers_reduced, strategy, micro_batch):
        assert steps * parameters <= reduced < (steps + 1) * parameters


class Uneven(torch.utils.data.IterableDataset):
    """Three batches of two on rank 0, and five on rank 1."""

    shards_itself = True

    def __iter__(self):
        return iter(rows(16)[6:] if dist.get_rank() else rows(16)[:6])


def _uneven_stream(strategy):
    return train(mlp, squared_error, Uneven(), f"distributed.strategy={strategy}", test=Uneven())


@under_both
def test_a_stream_may_end_sooner_on_one_rank(strategy):
    ranks, data, model = on_kept_ranks(2, _uneven_stream, strategy), rows(16), mlp()
    steps = [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11], [12, 13], [14, 15]]
    assert kit.joined_ids(ranks) == steps
    batches = [[data[index] for index in ids] for ids in steps]
    model.load_state_dict(kit.plain_loop(mlp, squared_error, batches))
    kit.assert_all_hold(ranks, model.state_dict())
    expected = squared_error(model, torch.utils.data.default_collate(data)).item()
    assert kit.logged("test_loss") == pytest.approx([expected], rel=1e-5)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(rows(9))


def _common_stream(strategy):
    return train(mlp, squared_error, Stream(), f"distributed.strategy={strategy}")


@under_both
def test_one_stream_is_dealt_out(strategy):
    expected = kit.plain_loop(mlp, squared_error, kit.in_batches(rows(9), 4))
    kit.assert_all_hold(on_kept_ranks(2, _common_stream, strategy), expected)


def _in_a_group_that_no_launcher_made():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
            patch.delenv(name)
        return train(mlp, squared_error, rows(4), "distributed.num_cpus=2")


def test_the_callers_process_group_is_used_rather_than_new_ranks():
    ranks = on_kept_ranks(2, _in_a_group_that_no_launcher_made)
    assert [rank.ids for rank in ranks] == [{0: [0, 1]}, {0: [2, 3]}]


def _open_files_after_each_run():
    counts = []
    for run in range(4):
        train(mlp, squared_error, rows(4), f"output.folder=run-{run}")
        gc.collect()
        counts.append(len(list(Path("/dev/fd").iterdir())))
    return counts


def test_runs_in_the_callers_group_leave_no_connections_open():
    for counts in on_ranks(2, _open_files_after_each_run):
        assert counts[-1] <= counts[0]
