"""Randomness follows from the place in the run, so workers and resuming change nothing."""

import gc
import multiprocessing
import os
import random
import tempfile
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from tests.engine.kit import (
    Drawn,
    assemble,
    assert_same_weights,
    ids,
    labelled,
    recording,
    sgd,
    train,
    train_with_a_stop,
)
from trainer import BatchTransform, DataError, SampleRandom


def draws():
    return torch.rand(()).item(), float(np.random.rand()), random.random()


def noise_by_sample(*overrides, **options):
    """Each sample's three draws, by epoch and index; and the processes that drew them."""
    seen, data = [], Drawn(6, lambda index: (index, os.getpid(), *draws()))
    options = {"global_batch_size": 6, "num_epochs": 2, **options}
    run = train(data, recording(seen), *overrides, **options)
    rows = [
        (step // run.steps_per_epoch, *row)
        for step, batch in seen
        for row in zip(*(part.tolist() for part in batch), strict=True)
    ]
    return {row[:2]: row[3:] for row in rows}, {row[2] for row in rows}


def test_a_samples_noise_depends_on_seed_epoch_and_index_alone():
    expected, _ = noise_by_sample()
    assert len({value for row in expected.values() for value in row}) == 2 * 6 * 3
    assert noise_by_sample(shuffle=True, global_batch_size=4, batch_per_device=3)[0] == expected
    assert set(noise_by_sample("seed=1")[0].values()).isdisjoint(expected.values())


def test_workers_load_the_same_samples_and_are_gone_afterwards():
    noise, processes = noise_by_sample("input.num_workers=2", global_batch_size=2)
    assert noise == noise_by_sample()[0]
    assert len(processes) >= 2
    assert os.getpid() not in processes
    assert not multiprocessing.active_children()


def test_workers_see_what_the_epochs_hook_did_to_the_data_set():
    seen, data = [], Drawn(2, None)

    def fun_per_epoch_b4RunNet(self, epoch):
        data.draw = lambda index: 10 * epoch + index

    hook = {"fun_per_epoch_b4RunNet": fun_per_epoch_b4RunNet}
    train(data, recording(seen), "input.num_workers=1", methods=hook, num_epochs=2)
    assert [batch.tolist() for _, batch in seen] == [[0, 1], [10, 11]]


def test_a_batch_builder_with_a_state_keeps_one_count_whatever_the_workers():
    class Counting:
        count = 0

        def __call__(self, samples):
            self.count += 1
            return self.count

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    seen, methods = [], {"gen_input_builder_fun": lambda self, dataset, is_train: Counting()}
    arguments = ids(4), recording(seen), "input.num_workers=2"
    train_with_a_stop(2, *arguments, methods=methods, global_batch_size=1)
    assert [count for _, count in seen] == [1, 2, 3, 4]


def test_a_data_error_in_a_worker_keeps_its_short_message():
    def draw(index):
        raise DataError(f"image {index} is cut off")

    with pytest.raises(DataError) as raised:
        train(Drawn(4, draw), recording([]), "input.num_workers=1")
    assert str(raised.value) == "image 0 is cut off"
    assert not multiprocessing.active_children()


def test_workers_hand_over_their_batches_under_a_temporary_folder_too_long_for_a_socket(
    tmp_path, monkeypatch
):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.delitem(multiprocessing.current_process()._config, "tempdir", raising=False)
    noise, processes = noise_by_sample("input.num_workers=1", global_batch_size=2)
    assert noise == noise_by_sample()[0]
    assert os.getpid() not in processes


def test_a_batch_that_a_worker_cannot_hand_over_is_refused():
    methods = {"gen_input_builder_fun": lambda *_: lambda samples: (each for each in samples)}
    with pytest.raises(DataError, match=r"can't hand its batch over.*generator.*num_workers=0"):
        train(Drawn(4, float), recording([]), "input.num_workers=1", methods=methods)
    assert not multiprocessing.active_children()


def test_a_worker_does_not_free_what_its_parent_has_yet_to_collect():
    seen, cycle = [], Drawn(0, None)
    cycle.draw, garbage = cycle, weakref.ref(cycle)

    def is_freed(index):
        nonlocal cycle
        cycle = None
        gc.collect()
        return garbage() is None

    train(Drawn(1, is_freed), recording(seen), "input.num_workers=1")
    assert not seen[0][1].item()
    assert is_freed(0)


def noisy(batch):
    return [batch[0] + sum(draws()), batch[1]]


BUILDERS = {
    "collate": lambda samples: noisy(torch.utils.data.default_collate(samples)),
    "transform with the global generators": BatchTransform(lambda batch, _: noisy(batch)),
    "transform": BatchTransform(lambda batch, own: [batch[0] + own.uniform(4), batch[1]]),
}


@pytest.mark.parametrize("builder", BUILDERS)
def test_noise_in_batches_hooks_dropout_and_updates_is_the_same_after_a_resume(builder):
    def shake(self, *_):
        self.model[1].bias.data += sum(draws())

    hooks = [f"fun_per_{each}_{when}RunNet" for each in ("iter", "epoch") for when in ("b4", "aft")]
    arguments = {"train": labelled(6), "test": labelled(2)}, "classification"
    options = {
        "model": lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 3)),
        "optimizer": sgd(0.1),
        "update": lambda self, model, optimizer: lambda step: (optimizer.step(), shake(self)),
        "methods": {
            "gen_input_builder_fun": lambda self, dataset, is_train: BUILDERS[builder],
            **dict.fromkeys(hooks, shake),
        },
        "global_batch_size": 2,
        "num_epochs": 2,
    }
    expected = train(*arguments, **options)
    for step in (2, 3):
        resumed = train_with_a_stop(step, *arguments, **options)
        assert_same_weights(resumed.model, expected.model, 0)
        assert resumed.metrics == expected.metrics


def test_noise_in_a_replaced_piece_is_the_same_after_a_resume():
    def compute_gradients(self, batches):
        self.model.w.data += sum(draws())
        self.replaced("compute_gradients")(batches)

    options = {"methods": {"compute_gradients": compute_gradients}, "global_batch_size": 1}
    assert train_with_a_stop(2, ids(4), **options).model.w == train(ids(4), **options).model.w


def test_noise_in_set_epoch_is_the_same_after_a_resume():
    class Shifted(Drawn):
        def set_epoch(self, epoch):
            shift = sum(draws())
            self.draw = lambda index: index + shift

    def forward(self, model, batch):
        return model.w * batch.mean()

    options = {"global_batch_size": 1, "num_epochs": 2}
    expected = train(lambda: Shifted(3, None), forward, **options)
    resumed = train_with_a_stop(4, lambda: Shifted(3, None), forward, **options)
    assert resumed.model.w == expected.model.w


def test_each_step_and_micro_batch_has_its_own_dropout():
    seen = []

    def forward(self, model, batch):
        seen.extend(draws())
        return model.w * 1

    train(ids(4), forward, global_batch_size=2, batch_per_device=1, num_epochs=2)
    assert len(set(seen)) == len(seen) == 8 * 3


def test_the_model_starts_as_after_manual_seed():
    run = train(
        labelled(2), "classification", "seed=5", model=lambda: nn.Linear(4, 3), optimizer=sgd(0)
    )
    torch.manual_seed(5)
    assert_same_weights(run.model, nn.Linear(4, 3), 0)


def test_a_run_leaves_the_callers_generators_alone():
    """Or a random search would draw the same values after every run."""

    def draws_after(work):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        work()
        return draws()

    assert draws_after(assemble(ids(2)).run) == draws_after(lambda: None)


def test_a_batch_transforms_numbers_belong_to_the_sample_and_are_uniform():
    def numbers(*indices):
        own = SampleRandom(3, np.array(indices), torch.device("cpu"))
        return own.uniform(2), own.uniform(2), own.integers(-1, 2, 3)

    for whole, part in zip(numbers(4, 9, 2), numbers(2, 4), strict=True):
        assert torch.equal(whole[[2, 0]], part)
    first, second, integers = numbers(*range(5000))
    assert torch.histc(first, 4, 0, 1).tolist() == pytest.approx([2500] * 4, rel=0.1)
    assert (integers + 1).flatten().bincount().tolist() == pytest.approx([5000] * 3, rel=0.1)
    correlations = torch.cat([first, second, first.roll(1, 0)], 1).T.corrcoef() - torch.eye(6)
    assert correlations.abs().max() < 0.06
