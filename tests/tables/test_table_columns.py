"""What each column is taken for, and that it is fitted to the training rows only."""

import logging

import numpy as np
import pandas as pd
import pytest

from tests.tables.kit import features, houses, rows_of, save, train
from trainer import DataError, predict_run

RANDOM = np.random.default_rng(0)
ROW = np.arange(200)
TWO = ["a", "b"] * 100


@pytest.mark.parametrize(
    ("target", "classes"),
    [
        (ROW % 2, ["0", "1"]),
        (ROW % 2 == 0, ["False", "True"]),
        (ROW % 10 + 1, [str(rating) for rating in range(1, 11)]),
        (["NA", "None", "EU", ""] * 50, ["EU", "NA", "None"]),
        (["007", "120", "033", "120"] * 50, ["007", "033", "120"]),
        (["yes", "Yes", "yes", "no"] * 50, ["no", "yes"]),
        (["1", "1.0", "1", "0", "NA"] * 40, ["0", "1"]),
        (RANDOM.geometric(0.25, 200), None),
        (RANDOM.integers(100, 900, 200) * 1000, None),
        (ROW % 3 / 2, None),
    ],
)
def test_the_target_decides_the_task_and_the_log_says_which(target, classes, caplog):
    with caplog.at_level(logging.INFO, "modmap"):
        trainer = train(save({"x": ROW, "y": target}), "y")
    assert trainer.data_spec.get("classes") == classes
    assert f"{'Classification' if classes else 'Regression'}, since the target 'y'" in caplog.text
    meters = {"test_accuracy"} if classes else {"test_r2", "test_mae", "test_rmse"}
    assert {name for name in trainer.metrics if name.startswith("test_")} == {"test_loss", *meters}


def test_task_overrules_the_target():
    trainer = train(save({"x": ROW, "y": ROW % 5}), "y", "input.task=regression")
    assert trainer.data_spec["target"]["mean"] == pytest.approx(2, abs=0.05)


def test_rows_without_a_target_are_left_out_and_counted(caplog):
    with caplog.at_level(logging.INFO, "modmap"):
        trainer = train(save({"x": ROW, "y": ["1.5", "", "2.5", "NA", "3"] * 40}), "y")
    assert "Left out 80 rows" in caplog.text
    assert sorted([*rows_of(trainer, "train", "x"), *rows_of(trainer, "test", "x")]) == [
        row for row in ROW if row % 5 in (0, 2, 4)
    ]


def test_the_split_is_stratified_and_follows_the_seed():
    labels = np.array(["a"] * 149 + ["b"] * 40 + ["c"] * 10 + ["lone"])
    path, held = save({"x": ROW, "y": labels}), []
    for run, seed in enumerate([0, 1, 2, 0]):
        held.append(rows_of(train(path, "y", f"seed={seed}", folder=f"run{run}"), "test", "x"))
        counts = pd.Series(labels[held[-1]]).value_counts().to_dict()
        assert counts == pytest.approx({"a": 29.8, "b": 8, "c": 2}, abs=0.9)
    assert set(held[0]) == set(held[3]) != set(held[1])


def test_scaling_and_vocabularies_come_from_the_training_rows_only():
    kinds = np.array([f"k{row}" for row in ROW])
    path = save({"x": ROW, "kind": kinds, "y": ROW**2})
    trainer = train(path, "y", "input.val=0.25", "input.categorical=kind")
    rows, test = rows_of(trainer, "train", "x"), rows_of(trainer, "test", "x")
    assert (len(rows), len(test), len({*rows, *test})) == (120, 40, 160)
    assert "val_r2" in trainer.metrics
    x, target = features(trainer)["x"], trainer.data_spec["target"]
    assert (x["mean"], x["scale"]) == pytest.approx((rows.mean(), rows.std()))
    assert (target["mean"], target["scale"]) == pytest.approx(((rows**2).mean(), (rows**2).std()))
    assert set(features(trainer)["kind"]["categories"]) == set(kinds[rows])


def test_with_a_test_file_every_row_is_trained_on_and_none_of_that_file():
    frame, other = houses(), houses(30, seed=1).assign(area=1e6, city="Rome")
    trainer = train(save(frame), "band", f"input.test_path={save(other, 'test.csv')}")
    assert features(trainer)["area"]["mean"] == pytest.approx(frame.area.mean())
    assert features(trainer)["city"]["categories"] == ["", "Köln", "NA", "None", "Oslo, west"]
    assert features(trainer)["code"]["categories"] == ["007", "012", "120"]


def test_ids_free_text_and_constants_are_left_out_and_vocabularies_are_bounded(caplog):
    columns = {
        "PassengerId": ROW,
        "day": ROW,
        "note": [f"seen {row} times over" for row in ROW],
        "same": 3,
        "nothing": None,
        "shop": [f"shop {row % 50}" for row in ROW],
        "secret": TWO,
        "y": TWO,
    }
    with caplog.at_level(logging.INFO, "modmap"):
        trainer = train(save(columns), "y", "input.max_categories=30", "input.ignore=[Secret]")
    assert list(features(trainer)) == ["day", "shop"]
    assert trainer.data_spec["input_shape"] == [31]
    assert "free text: PassengerId, note." in caplog.text and "same, nothing." in caplog.text


def test_numbers_become_categories_only_on_request():
    path = save({"doors": ["2", "3", "4", "5more"] * 50, "zip": ["7", "007"] * 100, "y": TWO})
    with pytest.raises(DataError, match=r"(?s)line 5: '5more'.*categorical=\[doors\].*'007'"):
        train(path, "y")
    found = features(train(path, "y", "input.categorical=[doors,zip]"))
    assert found["doors"]["categories"] == ["2", "3", "4", "5more"]
    assert found["zip"]["categories"] == ["007", "7"]


def test_infinities_and_huge_numbers_leave_the_loss_finite():
    columns = {"ratio": [1, 3, np.inf, -np.inf] * 50, "huge": ROW * 1e300, "y": TWO}
    trainer = train(save(columns), "y", "input.test_fraction=0")
    assert (features(trainer)["ratio"]["mean"], features(trainer)["ratio"]["scale"]) == (2, 1)
    assert features(trainer)["huge"]["scale"] == pytest.approx(ROW.std() * 1e300)
    assert np.isfinite(trainer.metrics["train_loss"])


@pytest.mark.parametrize("style", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%b %d, %Y"])
def test_dates_count_in_days(style):
    days = pd.to_datetime(19_000 + ROW, unit="D")
    trainer = train(save({"day": days.strftime(style), "y": TWO}), "y", "input.test_fraction=0")
    assert features(trainer)["day"]["mean"] == pytest.approx(19_099.5)
    # Alone, the 2nd of March could be the 3rd of February.
    alone = predict_run("run", save({"day": days.strftime(style)[54:55]}, "one.csv"))
    assert alone["confidence"] == predict_run("run", "data.csv")["confidence"][54:55]


def test_dates_that_may_be_read_two_ways_are_refused_until_the_format_is_named():
    path = save({"day": ["01/02/1970", "01/03/1970"] * 100, "y": TWO})
    with pytest.raises(DataError, match=r"line 2: '01/02/1970'.*input\.date_format"):
        train(path, "y")
    trainer = train(path, "y", "input.date_format=%d/%m/%Y")
    assert features(trainer)["day"]["mean"] == (31 + 59) / 2
