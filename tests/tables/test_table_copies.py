"""Rows that repeat one another."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.tables.kit import rows_of, save, train
from trainer import evaluate_run, get_trainer

MASSES = np.arange(100)
ONCE = pd.DataFrame({"mass": MASSES, "size": MASSES * 37 % 101, "y": [*"ab"] * 50})
TWICE = pd.concat([ONCE, ONCE], ignore_index=True)


@pytest.mark.parametrize("frame", [TWICE, TWICE.reset_index()], ids=["plain", "with ids"])
def test_copies_are_in_one_split(frame):
    trainer = train(save(frame), "y", "input.val=0.25")
    kept, tested = (rows_of(trainer, split, "mass") for split in ("train", "test"))
    assert {*Counter([*kept, *tested]).values()} == {2} and not {*kept} & {*tested}
    assert 100 < len(kept) < 140 and 20 < len(tested) < 60
    assert evaluate_run("run")["test_loss"] == pytest.approx(trainer.metrics["test_loss"])


@pytest.mark.parametrize(
    "columns",
    [
        lambda codes: {"code": codes},
        lambda codes: {"code": codes, "again": -codes, "once more": 2 * codes},
    ],
    ids=["by chance", "columns that say the same"],
)
def test_rows_that_few_values_make_equal_are_in_both_splits(columns):
    codes = np.arange(400) % 10
    trainer = train(save(columns(codes) | {"y": np.where(codes < 5, "a", "b")}), "y")
    assert {*rows_of(trainer, "train", "code")} == {*rows_of(trainer, "test", "code")} == {*codes}


@pytest.mark.parametrize("others", [ONCE, TWICE], ids=["alone", "among copies"])
def test_a_common_row_has_its_share_of_both_splits(others):
    zeros = pd.DataFrame({"mass": [-1] * 200, "size": 0, "y": "a"})
    trainer = train(save(pd.concat([others, zeros])), "y")
    kept, tested = (rows_of(trainer, split, "mass").tolist() for split in ("train", "test"))
    assert {*kept} & {*tested} == {-1} and 30 < tested.count(-1) < 50


@pytest.mark.parametrize("seed", range(4))
def test_a_class_of_one_copied_row_is_trained_on(seed):
    rare = pd.DataFrame({"mass": [500] * 2, "size": 1, "y": "c"})
    trainer = train(save(pd.concat([ONCE, rare])), "y", f"seed={seed}", "input.test_fraction=0.5")
    assert rows_of(trainer, "train", "mass").tolist().count(500) == 2


def test_a_stored_run_whose_split_parted_copies_goes_on_with_it(monkeypatch):
    with monkeypatch.context() as before:
        before.setattr("module_maps.inputs._tables.fitting.copied_rows", lambda columns: None)
        stored = train(save(TWICE), "y")
        tested = rows_of(stored, "test", "mass")
    assert {*tested} & {*rows_of(stored, "train", "mass")}
    resumed = get_trainer("run/opts.json", ["epoch_iter.num_epochs=2"])
    assert resumed.run()["step"] == 2 * stored.step
    assert rows_of(resumed, "test", "mass").tolist() == tested.tolist()
    assert evaluate_run("run")["test_loss"] == pytest.approx(resumed.metrics["test_loss"])
