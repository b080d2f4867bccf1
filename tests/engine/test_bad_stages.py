"""Bad data, or a stage that breaks its contract: a short error, and no folder in the way."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.engine.kit import Drawn, assemble, ids, labelled, loss_is_w, train
from tests.engine.test_streams import Stream
from trainer import DataError, OptsError, RunFolderError, TrainingError, read_metrics


def assert_refused(error, message, *arguments, **options):
    with pytest.raises(error, match=message) as raised:
        assemble(*arguments, folder="run", **options).run()
    assert "\n" not in str(raised.value)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("data", "overrides", "message"),
    [
        (ids(0), [], "the train split is empty.*working directory, /"),
        (lambda: Path("data/a").read_text(), [], "can't read the train.*working directory, /"),
        ({"test": ids(1)}, [], "no train split"),
        (DataLoader(Stream(1)), [], "returned a DataLoader"),
        ({"train": ids(2), "test": ids(0)}, [], "the test split is empty"),
        (ids(2), ["input.val=true"], "no val split; give input.val a fraction"),
        (ids(1), ["input.val=0.5"], "the train split is empty"),
        (ids(3), ["epoch_iter.drop_last=true"], "3 samples, so with drop_last"),
        (DataLoader(ids(2)), [], "returned a DataLoader"),
        (3, [], "int needs __len__"),
        (iter([1]), [], "can be read only once"),
        (Stream(0), [], "gave no batch"),
        (Stream(4), ["input.val=0.5"], "can't be held out of a stream"),
        (Drawn(2, torch.zeros), [], "can't be stacked.*gen_input_builder_fun"),
        (Drawn(2, lambda index: None), [], "can't be stacked.*NoneType"),
    ],
)
def test_bad_data_is_named(data, overrides, message):
    assert_refused(DataError, message, data, loss_is_w, *overrides)


def test_a_label_beyond_the_models_classes_is_named():
    data = TensorDataset(torch.zeros(2, 4), torch.tensor([0, 7]))
    assert_refused(DataError, "label 7", data, "classification", model=lambda: nn.Linear(4, 3))


@pytest.mark.parametrize("is_training", [True, False])
def test_a_log_from_within_the_forward_pass_is_refused(is_training):
    def forward(self, model, batch):
        if model.training == is_training:
            self.log(kl=model.w.item())
        return model.w * 1

    with pytest.raises(TrainingError, match="return kl in the dict"):
        train({"train": ids(1), "test": ids(1)}, forward)


def test_a_log_during_set_up_is_refused():
    methods = {"get_model_input_fun": lambda self, dataset: self.log(size=len(dataset))}
    assert_refused(TrainingError, "only during training", ids(1), methods=methods)


def test_a_data_spec_must_be_plain_data():
    methods = {"get_model_input_fun": lambda self, dataset: {"words": {"a"}}}
    assert_refused(DataError, "get_model_input_fun must return plain data", ids(1), methods=methods)


@pytest.mark.parametrize("bad", ["an empty test stream", "a bad label late in the epoch"])
def test_a_fault_found_after_some_steps_does_not_block_the_corrected_command(bad):
    good = {"train": labelled(4), "test": labelled(2)}
    late = Drawn(4, lambda index: (torch.zeros(4), index))
    broken = {"test": Stream(0)} if "stream" in bad else {"train": late}
    options = {"model": lambda: nn.Linear(4, 3), "global_batch_size": 1, "folder": "run"}
    with pytest.raises(DataError, match=r"test split is empty|label 3"):
        train(good | broken, "classification", **options)
    assert train(good, "classification", **options).step == 4


GOOD = {"train": labelled(4), "val": labelled(2, seed=1), "test": labelled(2, seed=2)}
BAD = TensorDataset(torch.zeros(2, 4), torch.tensor([0, 7]))


@pytest.mark.parametrize(
    ("broken", "typed", "steps_left"),
    [({"test": BAD}, "val_loss", 0), ({"val": BAD}, "val_loss", 1), ({}, "val_los", 1)],
    ids=["test", "val", "best"],
)
def test_a_fault_that_a_first_scoring_finds_is_corrected_from_the_checkpoint(
    broken, typed, steps_left
):
    def run(splits, metric, folder="run", epochs=1):
        overrides = "input.val=true", "output.checkpoint_every_steps=1"
        options = {"model": lambda: nn.Linear(4, 3), "global_batch_size": 1, "num_epochs": epochs}
        best = f"output.best={{metric: {metric}, mode: min}}"
        return train(splits, "classification", *overrides, best, folder=folder, **options)

    with pytest.raises((DataError, OptsError), match=r"label 7|no metric 'val_los'"):
        run(GOOD | broken, typed)
    corrected = run(GOOD, "val_loss")
    assert corrected.effort.samples == steps_left
    assert read_metrics("run") == read_metrics(run(GOOD, "val_loss", "clean").folder)
    with pytest.raises(RunFolderError, match=r"split has changed|other opts"):
        run(GOOD | broken, typed, epochs=2)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda w: None, "loss as a tensor.*NoneType"),
        (lambda w: w.item(), "loss as a tensor.*float"),
        (lambda w: {"cost": w}, r"a dict of \['cost'\]"),
        (lambda w: w * torch.ones(2), r"mean loss, not one of \(2,\)"),
        (lambda w: w.detach(), "no trainable parameter"),
        (lambda w: {"loss": w, "weight": torch.ones(2)}, "must be one number"),
        (lambda w: {"loss": w, "weight": -1}, "can't be negative"),
    ],
)
def test_what_forward_must_return_is_named(returned, message):
    assert_refused(TrainingError, message, ids(1), lambda self, model, batch: returned(model.w))


@pytest.mark.parametrize(
    "stage",
    [
        "init_model",
        "gen_forward_pass_builder_fun",
        "gen_optimizer_fun",
        "gen_param_update_builder_fun",
    ],
)
def test_a_stage_that_forgets_to_return_is_named(stage):
    methods = {stage: lambda self, *_: None}
    assert_refused(TrainingError, f"{stage} must return", ids(1), methods=methods)
