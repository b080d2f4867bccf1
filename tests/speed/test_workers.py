"""Loader workers are tried only where a copy of the data set loads what the original would."""

import random
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, get_worker_info

from tests.engine.kit import train
from tests.speed.kit import OFF, assert_same_run, given, used, why_not
from trainer import DataError
from trainer.speed import loading

TRYING = given(workers_to_try=1)
_loads = 0
tallies = types.ModuleType("tallies")
tallies.loads = 0


@pytest.fixture(autouse=True)
def quick_trial(monkeypatch):
    """Two steps a phase, and no clock decides."""
    limits = {"_LEAST_WAIT": 0, "_LEAST_GAIN": -1e9, "_SHORTEST_PASS_SECONDS": 0}
    for name, value in {**limits, "_STEPS_A_PHASE": 2}.items():
        monkeypatch.setattr(loading, name, value)


class Pure(Dataset):
    def __init__(self, **held):
        vars(self).update(held)

    def __len__(self):
        return 34

    def __getitem__(self, index):
        return torch.rand(()) + np.random.rand() + random.random() + index + self.more(index)

    def more(self, index):
        return 0


def run(data, speed, *overrides, **options):
    def forward(self, model, batch):
        return model.w * batch.mean()

    options = {"global_batch_size": 4, "batch_per_device": 2, "num_epochs": 2, **options}
    return train(data, forward, speed, *overrides, shuffle=True, **options)


def test_workers_take_over_within_an_epoch_and_no_batch_changes():
    class Noting(Pure):
        def more(self, index):
            Path(f"loaded-in-{'a-worker' if get_worker_info() else 'the-rank'}").touch()
            return 0

    tried = run(Noting(), TRYING)
    assert "num_workers" in used(tried)
    assert Path("loaded-in-a-worker").exists()
    assert_same_run(tried, run(Pure(), OFF))


def test_workers_that_do_not_help_are_dropped(monkeypatch):
    monkeypatch.setattr(loading, "_LEAST_GAIN", 1)
    tried = run(Pure(), TRYING)
    assert "ms a step with them" in why_not(tried, "num_workers")
    assert_same_run(tried, run(Pure(), OFF))


class OwnGenerator(Pure):
    def more(self, index):
        return self.draw(self.generator)


class GlobalCounter(Pure):
    def more(self, index):
        global _loads
        _loads += 1
        return 0


class ClassCounter(Pure):
    _loads = 0

    def more(self, index):
        type(self)._loads += 1
        return 0


class ModuleCounter(Pure):
    def more(self, index):
        tallies.loads += 1
        return 0


@pytest.mark.parametrize(
    "data",
    [
        OwnGenerator(generator=torch.Generator(), draw=lambda g: torch.rand((), generator=g)),
        OwnGenerator(generator=np.random.default_rng(), draw=lambda g: g.random()),
        OwnGenerator(generator=random.Random(), draw=lambda g: g.random()),
        OwnGenerator(generator=torch.zeros(()), draw=lambda g: g.add_(1).item()),
        GlobalCounter(),
        ClassCounter(),
        ModuleCounter(),
    ],
    ids=["torch", "numpy", "random", "tensor", "global", "class", "module"],
)
def test_a_data_set_with_state_gets_no_workers(data):
    assert "changes the data set" in why_not(run(data, TRYING, num_epochs=1), "num_workers")


class Hiding(Pure):
    def __getstate__(self):
        return {}


@pytest.mark.parametrize("kind", [Pure, Hiding])
def test_a_data_set_with_an_open_file_gets_no_workers(kind):
    with open("samples", "wb") as file:
        assert "open file" in why_not(run(kind(file=file), TRYING, num_epochs=1), "num_workers")


@pytest.mark.parametrize(
    ("in_a_worker", "reason"), [(lambda: 1e-3, "last bit"), (lambda: 1 / 0, "division by zero")]
)
def test_a_worker_that_loads_otherwise_or_fails_is_dropped(in_a_worker, reason):
    class Differing(Pure):
        def more(self, index):
            return in_a_worker() if get_worker_info() else 0

    tried = run(Differing(), TRYING)
    assert reason in why_not(tried, "num_workers")
    assert_same_run(tried, run(Pure(), OFF))


def test_a_fault_in_the_data_is_still_raised():
    class Faulty(Pure):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def more(self, index):
            if self.epoch == 1:
                raise DataError("a bad sample")
            return 0

    with pytest.raises(DataError, match="a bad sample"):
        run(Faulty(), TRYING)


def test_a_callback_of_ones_own_may_change_the_data_set():
    class Shifted(Pure):
        def more(self, index):
            return self.shift

    def shifted(speed):
        data = Shifted(shift=0)

        class Shifting:
            def on_step(self, trainer):
                data.shift = 100 * (trainer.step > 13)

        return run(data, speed, "callbacks=[shifting]", named={"shifting": Shifting})

    assert_same_run(shifted(TRYING), shifted(OFF))
