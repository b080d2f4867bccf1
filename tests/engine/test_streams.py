"""Iterable data sets."""

import itertools
import random

import pytest
import torch.distributed as dist
from torch.utils.data import IterableDataset

from tests.engine.kit import assemble, logged, loss_is_w, recording, train, train_with_a_stop
from tests.ranks import on_ranks
from trainer import DataError, OptsError
from trainer.engine import evaluation


class Stream(IterableDataset):
    def __init__(self, size=None):
        self.size = size

    def __iter__(self):
        return itertools.islice(itertools.count(), self.size)


class Sized(Stream):
    def __len__(self):
        return self.size


class Noisy(Stream):
    def __iter__(self):
        order = random.sample(range(self.size), self.size)
        return (index + random.random() for index in order)


class Rewound(Stream):
    """Has a state, and `set_epoch` sends it back to its start."""

    at = 0

    def set_epoch(self, epoch):
        self.at = 0

    def __iter__(self):
        while self.at < self.size:
            self.at += 1
            yield self.at - 1

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class StartsOnce(Stream):
    """A state that is loaded applies to the next pass only."""

    start = at = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        return Rewound.__iter__(self)

    state_dict = Rewound.state_dict

    def load_state_dict(self, state):
        self.start = self.at = state["at"]


def batches_of(data, *overrides, runner=train, **options):
    seen = []
    runner(data, recording(seen), *overrides, **{"global_batch_size": 2, **options})
    return [batch.tolist() for _, batch in seen]


@pytest.mark.parametrize("kind", [Stream, Sized])
def test_each_epoch_reads_the_stream_once(kind):
    assert batches_of(kind(5), num_epochs=2) == [[0, 1], [2, 3], [4]] * 2
    assert batches_of(kind(4), num_epochs=2) == [[0, 1], [2, 3]] * 2
    assert batches_of(kind(5), num_epochs=2, drop_last=True) == [[0, 1], [2, 3]] * 2
    assert batches_of(kind(3), num_steps=3) == [[0, 1], [2], [0, 1]]


def test_an_endless_stream_is_cut_into_micro_batches_until_num_steps():
    sizes = {"global_batch_size": 3, "batch_per_device": 2}
    assert batches_of(Stream(), num_steps=2, **sizes) == [[0, 1], [2], [3, 4], [5]]


def test_workers_repeat_no_sample_of_a_stream():
    assert batches_of(Stream(4), "input.num_workers=2") == [[0, 1], [2, 3]]


def test_a_length_that_is_too_low_loses_no_sample():
    class Underestimated(Stream):
        def __len__(self):
            return 2

    assert batches_of(Underestimated(5)) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("kind", [Noisy, Rewound, StartsOnce])
def test_a_stream_goes_on_where_it_was_stopped(kind, size):
    expected = batches_of(lambda: kind(size), num_epochs=2)
    assert len(expected) == 2 * -(-size // 2)
    for step in range(1, 4):

        def runner(*arguments, step=step, **options):
            train_with_a_stop(step, *arguments, **options)

        assert batches_of(lambda: kind(size), runner=runner, num_epochs=2) == expected


class Sharded(Stream):
    def __iter__(self):
        return itertools.islice(super().__iter__(), dist.get_rank(), None, 2)


def sharded_unannounced_and_then_announced():
    stream = Sharded(4)
    for splits in ({"train": stream}, {"train": Stream(4), "test": stream}):
        with pytest.raises(DataError, match=r"stream Sharded.*shards_itself = True"):
            batches_of(splits)
    stream.shards_itself = True
    return batches_of(stream)


def test_a_stream_that_takes_its_ranks_share_must_say_so():
    assert on_ranks(2, sharded_unannounced_and_then_announced) == [[[0], [2]], [[1], [3]]]


class Jittered(Stream):
    shards_itself = False

    def __iter__(self):
        return (each + random.SystemRandom().random() / 2 for each in super().__iter__())


def jittered():
    return [[int(each) for each in batch] for batch in batches_of(Jittered(4))]


def test_a_stream_may_say_that_its_ranks_differ_only_in_augmentation():
    assert on_ranks(2, jittered) == [[[0], [2]], [[1], [3]]]


@pytest.mark.parametrize("kind", [Stream, Sized])
def test_the_long_scoring_of_a_stream_that_may_be_endless_is_told_of(kind, monkeypatch, caplog):
    monkeypatch.setattr(evaluation, "_QUIET_SECONDS", 0)
    batches_of({"train": Stream(2), "test": kind(3)})
    assert ("test split: 2 samples so far" in caplog.text) == (kind is Stream)


def test_a_schedule_needs_a_length():
    options = {"update": {"name": "standard", "schedule": "cosine"}, "global_batch_size": 2}
    with pytest.raises(OptsError, match=r"set epoch_iter\.num_steps"):
        assemble(Stream(4), folder="run", **options).run()
    for run in train(Stream(4), folder="run", num_steps=2, **options), train(Sized(4), **options):
        assert logged(run, "lr") == {1: 1, 2: pytest.approx(0.5)}


@pytest.mark.parametrize("size", [4, 5])
def test_a_test_stream_is_scored_whole_after_each_epoch(size):
    def forward(self, model, batch):
        return {"loss": loss_is_w(self, model, batch), "mean": batch.float().mean()}

    splits = {"train": Stream(4), "test": Stream(size)}
    run = train(splits, forward, global_batch_size=2, num_epochs=2, drop_last=True)
    assert logged(run, "test_mean") == {2: (size - 1) / 2, 4: (size - 1) / 2}
