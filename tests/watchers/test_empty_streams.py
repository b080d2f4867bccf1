from pathlib import Path

import pytest
import torch
from torch.utils.data import IterableDataset

from tests.engine.kit import column, train
from trainer import DataError


class Counting(IterableDataset):
    """Goes on from where it was left, and starts again once it has ended."""

    def __init__(self, size):
        self.size, self.position = size, 0

    def __iter__(self):
        while self.position < self.size:
            self.position += 1
            yield (torch.tensor(float(self.position)),)
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def run(test):
    def forward(self, model, batch):
        return model.w * 0 + batch[0].mean()

    data = {"train": column(1, 2), "val": column(1), "test": test}
    return train(data, forward, "input.val=true", global_batch_size=2, folder="run")


def test_an_empty_test_stream_is_refused_before_training_and_the_check_costs_no_sample():
    with pytest.raises(DataError, match="the test split is empty"):
        run(Counting(0))
    assert not Path("run").exists()
    assert run(Counting(5)).metrics["test_loss"] == 3


class Once(IterableDataset):
    def __init__(self, size):
        self.source = ((torch.tensor(float(number)),) for number in range(1, size + 1))

    def __iter__(self):
        yield from self.source


def test_a_stream_that_can_be_read_only_once_is_scored_whole():
    with pytest.raises(DataError, match="the test split is empty"):
        run(Once(0))
    assert run(Once(5)).metrics["test_loss"] == 3
