"""A data set that knows its samples' lengths."""

import numpy as np
import pytest
import torch

from tests.engine.kit import ids, recording, train
from tests.ranks import on_ranks

LENGTHS = np.array([3, 9, 1, 7, 5, 8, 2, 6, 4, 10, 11])


def with_lengths():
    dataset = ids(len(LENGTHS))
    dataset.sample_lengths = LENGTHS
    return dataset


def lengths_seen(folder=None):
    seen = []
    train(with_lengths(), recording(seen), global_batch_size=8, batch_per_device=2, folder=folder)
    return [(step, LENGTHS[batch[0].numpy()].tolist()) for step, batch in seen]


def test_each_step_keeps_its_samples_and_sorts_them_into_micro_batches():
    first = [(0, [9, 8]), (0, [7, 6]), (0, [5, 3]), (0, [2, 1])]
    assert lengths_seen() == [*first, (1, [11, 10]), (1, [4])]


def noisy_weight(folder, has_lengths, batch_per_device):
    def forward(self, model, batch):
        return (model.w * batch[0] * self.sample_random(len(batch[0]), "noise").uniform()).mean()

    data = with_lengths() if has_lengths else ids(len(LENGTHS))
    sizes = {"global_batch_size": 8, "batch_per_device": batch_per_device}
    return train(data, forward, folder=folder, **sizes).model.w.item()


def on_each_rank():
    return lengths_seen("seen"), noisy_weight("two", True, 3)


def test_ranks_get_equal_work_and_a_sample_keeps_its_random_numbers():
    (first, weight), (second, _) = on_ranks(2, on_each_rank)
    assert first == [(0, [9, 7]), (0, [5, 2]), (1, [11, 4])]
    assert second == [(0, [8, 6]), (0, [3, 1]), (1, [10])]
    expected = pytest.approx(noisy_weight("whole", False, None), rel=10 * torch.finfo().eps)
    assert (weight, noisy_weight("one", True, 3)) == (expected, expected)
