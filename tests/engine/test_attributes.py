"""What stages keep as attributes of `self` is the same after a resume."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

from tests.engine.kit import column, ids, labelled, logged, loss_is_w, train, train_with_a_stop
from tests.ranks import on_ranks
from trainer.store.attributes import stages_attributes


def resumed(set_up, hook, *overrides, **options):
    """Four steps, with a stop after two. `hook` runs after each."""
    methods = {
        "get_model_input_fun": lambda self, dataset: set_up(self),
        "fun_per_iter_aftRunNet": lambda self, epoch, epoch_iter: hook(self),
    }
    options = {"methods": methods, "num_steps": 4, **options}
    return train_with_a_stop(2, ids(2), loss_is_w, *overrides, **options)


def test_values_that_are_replaced_changed_in_place_or_made_later_go_on(caplog):
    def set_up(self):
        self.count, self.total, self.sums = 0, torch.zeros(()), np.zeros(1)
        self.history = []
        self.note = self.history.append
        self.draws = random.Random(1), np.random.default_rng(1), torch.Generator().manual_seed(1)

    def hook(self):
        self.count += 1
        self.total.data += self.step
        self.sums += self.step
        self._later = getattr(self, "_later", "") + "a"
        self.note(drawn(*self.draws))

    def drawn(python, numpy, own):
        return python.random(), numpy.random(), torch.rand((), generator=own).item()

    run = resumed(set_up, hook)
    assert (run.count, run.total, run.sums, run._later) == (4, 10, 10, "aaaa")
    generators = random.Random(1), np.random.default_rng(1), torch.Generator().manual_seed(1)
    assert run.history == [drawn(*generators) for _ in range(4)]
    assert not caplog.text.count("self.")


def test_what_only_set_up_assigns_is_made_again_and_not_saved():
    starts = itertools.count()

    def set_up(self):
        self.start, self.table, self.names = next(starts), torch.ones(10**6), iter("ab")

    run = resumed(set_up, lambda self: None)
    assert run.start == 1
    assert sum(file.stat().st_size for file in run.folder.rglob("*.safetensors")) < 10**4


def test_a_replaced_value_is_not_written_into_what_set_up_gave_that_name():
    np.save("rows.npy", np.arange(6).reshape(3, 2))
    seen = []

    def set_up(self):
        self.table, self.file = torch.arange(6).view(3, 2), np.load("rows.npy", mmap_mode="r+")
        self.rows, self.mapped = [self.table[0]], self.file[0]

    def hook(self):
        seen.append((self.rows[0].tolist(), self.mapped.tolist()))
        self.rows[0], self.mapped = self.table[self.step % 3], self.file[self.step % 3]

    run = resumed(set_up, hook)
    assert seen == [(row, row) for row in ([0, 1], [2, 3], [4, 5], [0, 1])]
    assert run.table.tolist() == np.load("rows.npy").tolist() == [[0, 1], [2, 3], [4, 5]]


class Sums(dict):
    pass


UNSAVED = {
    "object": lambda self: iter("abcd"),
    "weight": lambda self: [self.model.w],
    "own class": lambda self: Sums(a=1),
    "sparse": lambda self: torch.sparse_coo_tensor(
        [[1], [0]], [1.0], (10**7, 10**7), check_invariants=True
    ),
}


@pytest.mark.parametrize("make", UNSAVED.values(), ids=UNSAVED)
def test_what_a_checkpoint_cannot_hold_is_named_and_made_again_under_its_flag(make, caplog):
    def set_up(self):
        self.count, self.is_ready = 0, False

    def hook(self):
        if not self.is_ready:
            self.made, self.is_ready = make(self), True
        self.count += 1

    run = resumed(set_up, hook)
    assert (run.count, type(run.made)) == (4, type(make(run)))
    assert caplog.text.count("leave out self.made, self.is_ready,") == 2  # Once for each start.


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_scheduler_that_a_stage_left_on_self_is_resumed(is_listed):
    def optimizer(self, model):
        made = torch.optim.SGD(model.parameters(), 1)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(made, [3], 0.5)
        self.kept = [scheduler] if is_listed else scheduler
        return made

    def fun_per_epoch_aftRunNet(self, epoch):
        (self.kept[0] if is_listed else self.kept).step()

    hook = {"fun_per_epoch_aftRunNet": fun_per_epoch_aftRunNet}
    run = train_with_a_stop(2, column(0), optimizer=optimizer, methods=hook, num_epochs=5)
    assert list(logged(run, "lr").values()) == [1, 1, 1, 0.5, 0.5]


def summed_weights():
    def optimizer(self, model):
        self.total, self.count = torch.zeros_like(model.weight), 0
        return torch.optim.SGD(model.parameters(), 0.1)

    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        self.total += self.model.weight.detach()
        self.count += 1 + self.rank
        # Set-up makes no example to load these by, so they must be left out.
        self.norm = self.model.weight.detach().norm()
        self.later = getattr(self, "later", 0) + self.model.weight.detach()

    arguments = labelled(8), "classification", "distributed.strategy=fsdp"
    options = {
        "model": lambda: nn.Linear(4, 3),
        "optimizer": optimizer,
        "methods": {"fun_per_iter_aftRunNet": fun_per_iter_aftRunNet},
        "global_batch_size": 2,
    }
    run, expected = train_with_a_stop(2, *arguments, **options), train(*arguments, **options)
    assert torch.equal(run.total.to_local(), expected.total.to_local())
    return run.count


def test_each_rank_gets_back_its_own_values_and_shards():
    assert on_ranks(2, summed_weights) == [4, 8]


def test_none_of_the_cores_own_attributes_is_taken_for_a_stages():
    run = train({"train": ids(4), "test": ids(2)}, loss_is_w, "input.val=0.5", "algorithms=[ema]")
    assert stages_attributes(run) == {}
