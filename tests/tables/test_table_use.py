"""Predicting, scoring and exporting with a run on a table."""

import io
import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from tests.support import modmap, write
from tests.tables.kit import encoded_by_hand, houses, outputs_by_hand, save, train
from trainer import DataError, RunFolderError, evaluate_run, export_run, load_run, predict_run

HOUSES, NEW = houses(200), houses(30, seed=1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A regression and a classification, whose training file is gone."""
    folder = tmp_path_factory.mktemp("runs")
    path = save(HOUSES, folder / "data.csv")
    for target in ("price", "band"):
        others = "input.ignore=[price,band]", "output=summary", "epoch_iter.num_epochs=20"
        train(path, target, folder=folder / target, brief=others)
    os.remove(path)
    return folder


def prices_by_hand(frame, folder):
    return outputs_by_hand(frame, folder)[:, 0]


def test_predictions_are_in_the_targets_units_for_columns_in_any_order(runs):
    new = NEW.assign(city=["Rome", *NEW.city[1:]], extra="x")
    path = save(new[["extra", "garden", "code", "city", "rooms", "area"]].rename(columns=str.upper))
    predicted = predict_run(runs / "price", path)["prediction"]
    assert predicted == pytest.approx(prices_by_hand(new, runs / "price"), rel=1e-5)
    assert metrics.r2_score(NEW.price, predicted) > 0.7


def test_classes_are_predicted_by_name_for_each_row(runs):
    new = NEW.assign(band=["", "unheard of"] * 15).astype({"garden": object, "rooms": float})
    new.iloc[7] = None
    chosen = outputs_by_hand(new, runs / "band").argmax(1)
    predicted = predict_run(runs / "band", save(new))["prediction"]
    assert predicted == [["cheap", "dear"][each] for each in chosen]
    assert set(predicted) == {"cheap", "dear"}


def test_codes_whose_zeros_a_spreadsheet_dropped_are_still_known(runs):
    NEW.astype({"code": int}).to_excel("new.xlsx", index=False)
    assert predict_run(runs / "price", "new.xlsx") == predict_run(runs / "price", save(NEW))


def test_new_rows_that_the_model_cannot_take_are_refused(runs):
    with pytest.raises(DataError, match=r"data\.csv has no column 'rooms'"):
        predict_run(runs / "price", save(NEW.drop(columns="rooms")))
    with pytest.raises(DataError, match=r"data\.csv, line 2: 'many' in the column 'rooms'"):
        predict_run(runs / "price", save(NEW.assign(rooms="many")))
    with pytest.raises(DataError, match=r"line 2: 'free'.* not among the classes"):
        evaluate_run(runs / "band", [f"input.path={save(NEW.assign(band='free'))}"])


def test_another_unit_than_in_training_is_refused():
    train(save({"mass": [f"{n} kg" for n in range(10)], "y": [*"ab"] * 5}), "y")
    with pytest.raises(DataError, match="'mass' is in g, but the model learnt it in kg"):
        predict_run("run", save("mass\n500 g\n", "new.csv"))


def test_an_empty_cell_of_a_lone_column_is_a_row():
    train(save(HOUSES[["area", "band"]]), "band")
    assert len(predict_run("run", save(NEW[["area"]], "new.csv"))["prediction"]) == len(NEW)


def test_empty_rows_below_the_data_get_no_prediction(runs):
    padded = save(NEW.to_csv(index=False) + ",,,,,,\n" * 3, "padded.csv")
    assert predict_run(runs / "price", padded) == predict_run(runs / "price", save(NEW))


def test_a_file_without_a_header_may_lack_its_target():
    frame = HOUSES[["band", "area", "rooms"]]
    train(save(frame, header=False), 0, "input.header=null")
    shorter = save(frame[["area", "rooms"]], "new.csv", header=False)
    assert predict_run("run", shorter) == predict_run("run", "data.csv")


@pytest.mark.parametrize("option", ["path", "test_path"])
def test_eval_scores_every_row_of_other_data_by_the_saved_scaling(option, runs):
    new = NEW.assign(area=NEW.area + 500)
    predicted = prices_by_hand(new, runs / "price")
    scores = evaluate_run(runs / "price", [f"input.{option}={save(new)}"])
    expected = {
        "test_r2": metrics.r2_score(new.price, predicted),
        "test_mae": metrics.mean_absolute_error(new.price, predicted),
        "test_rmse": metrics.root_mean_squared_error(new.price, predicted),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_eval_tells_the_runs_own_test_split_from_a_table_that_scales_to_the_same():
    frame = HOUSES[["area", "band"]]
    trainer = train(save(frame), "band")
    assert evaluate_run("run")["test_loss"] == pytest.approx(trainer.metrics["test_loss"])
    doubled = frame.assign(area=2 * frame.area)
    chances = torch.tensor(outputs_by_hand(doubled)).softmax(1)
    scores = evaluate_run("run", [f"input.path={save(doubled, 'doubled.csv')}"])
    assert scores["test_loss"] == pytest.approx(metrics.log_loss(frame.band, chances), rel=1e-5)


def test_a_changed_table_is_not_resumed():
    train(save(HOUSES), "band")
    with pytest.raises(RunFolderError, match="data"):
        train(save(HOUSES.assign(rooms=2 * HOUSES.rooms)), "band", "epoch_iter.num_epochs=2")


def test_the_exported_program_and_its_data_spec_give_the_predictions(runs):
    files = {"data_spec.json": ""}
    program = torch.export.load(export_run(runs / "price", "model.pt2"), extra_files=files)
    spec = json.loads(files["data_spec.json"])
    prices = program.module()(encoded_by_hand(NEW, spec))[:, 0].detach()
    assert prices.tolist() == pytest.approx(predict_run(runs / "price", save(NEW))["prediction"])


def test_a_target_far_from_zero_keeps_its_small_differences():
    x = np.linspace(0, 1, 200)
    path = save({"x": x, "y": 1.7e9 + x})
    train(path, "y", brief=["output=summary", "epoch_iter.num_epochs=20"])
    assert predict_run("run", path)["prediction"] == pytest.approx(1.7e9 + x, abs=0.15, rel=0)
    inputs = encoded_by_hand(pd.DataFrame({"x": x}), load_run("run").data_spec)
    for model in load_run("run").model, torch.export.load(export_run("run")).module():
        assert model(inputs)[:, 0].tolist() == pytest.approx(1.7e9 + x, abs=0.15, rel=0)


def test_a_model_that_learnt_the_target_as_it_is_is_loaded_as_it_is():
    train(save(HOUSES), "price", "forward=supervised", "forward.loss=mse")
    assert outputs_by_hand(NEW)[:, 0] == pytest.approx(predict_run("run", save(NEW))["prediction"])


def test_later_files_may_be_saved_like_the_training_file_or_not():
    def odd(frame, name):
        text = frame.to_csv(index=False, sep=";", decimal=",")
        return save(f"Houses\nof Köln\n{text}".encode("cp1252"), name)

    layout = "input.sep=;", "input.decimal=,", "input.header=2", "input.encoding=cp1252"
    train(odd(HOUSES, "data.csv"), "price", *layout)
    for path in odd(NEW, "odd.csv"), save(NEW, "clean.csv"):
        assert predict_run("run", path)["prediction"] == pytest.approx(outputs_by_hand(NEW)[:, 0])
    assert evaluate_run("run", ["input.path=odd.csv"]) == evaluate_run(
        "run", ["input.path=clean.csv"]
    )
    # No cell shows the decimal mark, so the run's holds.
    unclear = odd(NEW[:1].assign(area="1.250", price=None), "unclear.csv")
    assert predict_run("run", unclear) == predict_run("run", save(NEW[:1].assign(area=1250)))


@pytest.mark.parametrize(
    "override",
    ["input.test_fraction=0.9", "seed=1", "input.val=0.5", "input.max_categories=2", None],
)
def test_eval_never_scores_training_rows_unasked(override, caplog):
    train(save(HOUSES), "price")
    if override is None:
        save(pd.concat([HOUSES, NEW]))
    with pytest.raises(DataError, match=r"data\.csv doesn't give the run's test split"):
        evaluate_run("run", [override] if override else [])
    if override is None:
        caplog.set_level("INFO", "modmap")
        evaluate_run("run", ["input.path=data.csv"])
        assert "other data: 230 samples" in caplog.text


def test_eval_scores_another_sheet_whole_by_the_saved_scaling():
    new = NEW.assign(area=NEW.area + 500)
    with pd.ExcelWriter("data.xlsx") as book:
        HOUSES.to_excel(book, sheet_name="old", index=False)
        new.to_excel(book, sheet_name="new", index=False)
    train("data.xlsx", "price")
    expected = metrics.mean_absolute_error(new.price, outputs_by_hand(new)[:, 0])
    assert evaluate_run("run", ["input.sheet=1"])["test_mae"] == pytest.approx(expected, rel=1e-4)


def test_another_forward_pass_and_a_model_of_ones_own_fit_in():
    write("net.py", "import torch\ndef net(width: int): return torch.nn.Linear(width, 2)")
    path = save(HOUSES[["price", "rooms", "band"]])
    own = "model=net.py:net", "model.width=2", "optimizer.lr=0.1", "output=summary"
    trainer = train(path, "band", "forward=classification", brief=own)
    assert trainer.metrics["test_accuracy"] > 0.9
    with pytest.raises(DataError, match=r"regression.*the model gives shape \(\d+, 2\)"):
        train(
            path,
            "rooms",
            "input.task=regression",
            "input.ignore=band",
            "model=net.py:net",
            "model.width=1",
            folder="other",
            brief=(),
        )


def test_the_command_prints_csv_with_the_ids_and_no_formulas():
    frame = pd.DataFrame({"id": [f"@r{n}" for n in range(40)], "x": [0, 1] * 20})
    train(save(frame.assign(y=["=1+1", "-low"] * 20)), "y", brief=["output=summary"])
    done = modmap("predict", "run", save(frame, "new.csv"))
    printed = pd.read_csv(io.StringIO(done.stdout))
    assert printed.prediction.tolist() == ["'=1+1", "'-low"] * 20
    assert printed.id.tolist() == [f"'{each}" for each in frame.id]
