"""When the val and test splits are scored, and that scoring leaves training alone."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Subset, TensorDataset

from tests.engine.kit import (
    Drawn,
    assert_same_weights,
    column,
    ids,
    labelled,
    logged,
    loss_is_w,
    recording,
    sgd,
    train,
)
from tests.support import write
from trainer import OptsError, TrainingError, load_run, predict_run

SPLITS = {"train": ids(3), "val": ids(1), "test": ids(1)}


@pytest.mark.parametrize(
    ("length", "steps"),
    [
        ({"num_epochs": 2}, [3, 6]),
        ({"num_steps": 7}, [3, 6, 7]),
        ({"num_steps": 6}, [3, 6]),
        ({"num_steps": 5, "num_train_iteration_per_test": 2}, [2, 4, 5]),
        ({"num_epochs": 2, "num_train_iteration_per_test": 2}, [2, 4, 6]),
    ],
)
def test_evaluation_runs_once_when_due_and_at_the_end(length, steps):
    calls = []

    def forward(self, model, batch):
        calls.extend([] if model.training else [self.step])
        return model.w * 1

    run = train(SPLITS, forward, "output.log_every_steps=100", global_batch_size=1, **length)
    assert calls == steps
    assert logged(run, "test_loss") == {step: -step for step in steps}
    assert logged(run, "val_loss") == {}


def test_with_a_val_split_the_test_split_is_scored_once_on_the_final_weights():
    run = train(SPLITS, loss_is_w, "input.val=true", global_batch_size=1, num_epochs=2)
    assert logged(run, "val_loss") == {3: -3, 6: -6}
    assert logged(run, "test_loss") == {6: -6}


def test_the_final_weights_are_the_best_when_asked():
    def forward(self, model, batch):
        return model.w * 1 if model.training else (model.w + batch[0].mean()).abs()

    splits = {"train": column(0), "val": column(2), "test": column(12)}
    best = "output.best={metric: val_loss}"
    run = train(splits, forward, "input.val=true", best, num_epochs=4)
    assert run.model.w.item() == -2
    assert (run.metrics["val_loss"], run.metrics["test_loss"]) == (0, 10)


@pytest.mark.parametrize("sizes", [{"global_batch_size": 4}, {"batch_per_device": 2}])
def test_every_test_sample_counts_once(sizes):
    test, options = labelled(11, seed=1), {"shuffle": True, "drop_last": True, **sizes}
    splits = {"train": labelled(4), "test": test}
    run = train(splits, "classification", model=lambda: nn.Linear(4, 3), **options)
    scores, labels = run.model(test.tensors[0]), test.tensors[1]
    assert run.metrics["test_loss"] == pytest.approx(
        functional.cross_entropy(scores, labels).item()
    )
    assert run.metrics["test_accuracy"] == (scores.argmax(1) == labels).sum().item() / 11


def test_a_frozen_batch_norm_stays_in_eval_mode():
    def model():
        return nn.Sequential(nn.BatchNorm1d(4).eval(), nn.BatchNorm1d(4), nn.Linear(4, 3))

    splits = {"train": labelled(4), "test": labelled(4)}
    run = train(splits, "classification", model=model, num_epochs=3)
    assert [module.training for module in run.model] == [False, True, True]
    assert [norm.num_batches_tracked for norm in run.model[:2]] == [0, 3]


@pytest.mark.parametrize(("micro", "is_told"), [(2, True), (4, False)])
def test_the_log_says_when_batch_norm_sees_only_part_of_a_batch(micro, is_told, caplog):
    caplog.set_level("INFO", "modmap")
    sizes = {"global_batch_size": 4, "batch_per_device": micro}
    train(labelled(4), "classification", model=lambda: nn.BatchNorm1d(4), **sizes)
    assert ("BatchNorm normalises each micro-batch" in caplog.text) == is_told


UNITS = """
    import torch
    from torch.utils.data import TensorDataset

    def get_input_dataset(self, split):
        return TensorDataset(torch.tensor([[1.0], [2]]), torch.tensor([[1.0], [3]]))

    def get_model_input_fun(self, dataset):
        return {"output_scaling": {"mean": 100, "scale": 10}}

    def make_predictions(self, source):
        return {"prediction": self.predict_dataset(self.get_input_dataset("test"))[:, 0]}

    def init_model(self):
        return torch.nn.PReLU()  # Gives these inputs back.
"""


def test_meters_and_predictions_are_in_the_units_of_the_saved_models_output():
    file = write("units.py", UNITS)
    run = train(None, "supervised", f"input={file}", "output.meters=[mae]", model=file)
    assert (run.metrics["test_loss"], run.metrics["test_mae"]) == (0.5, 5)
    assert predict_run(run.folder, "")["prediction"] == [110, 120]
    assert load_run(run.folder).model(torch.tensor([1.0, 2])).tolist() == [110, 120]


def test_evaluating_more_often_changes_nothing_in_training():
    def trained(splits, **options):
        return train(
            splits,
            "classification",
            model=lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3)),
            optimizer=sgd(0.1),
            global_batch_size=4,
            num_epochs=2,
            **options,
        ).model

    noisy = Drawn(8, lambda index: (torch.randn(4), index % 3))
    scored = trained({"train": noisy, "test": noisy}, num_train_iteration_per_test=1)
    assert_same_weights(scored, trained(noisy), 0)


class Overridden(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize(
    "data",
    [ids(20), Overridden(torch.arange(20)), Subset(ids(30), range(20))],
    ids=["tensors", "subclass", "subset"],
)
def test_a_held_out_fraction_is_seen_by_neither_training_nor_the_data_spec(data):
    seen, builders = {True: [], False: []}, []

    def forward(self, model, batch):
        seen[model.training] += batch[0].tolist()
        return model.w * 1

    methods = {
        "get_model_input_fun": lambda self, dataset: dataset.tensors[0],
        "gen_input_builder_fun": lambda self, dataset, is_train: builders.append(
            (len(dataset), is_train)
        ),
    }
    run = train(data, forward, "input.val=0.25", methods=methods)
    assert sorted(seen[True] + seen[False]) == list(range(20))
    assert run.data_spec == seen[True]
    assert builders == [(15, True), (5, False)]
    assert seen[False] != list(range(15, 20))  # The end of sorted data may be all one class.


def test_scoring_a_held_out_part_leaves_the_training_epoch_as_it_was():
    class Epochs(Drawn):
        def set_epoch(self, epoch):
            self.draw = lambda index: epoch

    seen, options = [], {"global_batch_size": 1, "num_train_iteration_per_test": 1}
    train(Epochs(4, None), recording(seen), "input.val=0.25", num_epochs=2, **options)
    assert [batch.item() for _, batch in seen] == [0, 0, 0, 1, 1, 1]


def test_scoring_another_data_set_does_not_tell_the_training_one_its_epoch_again():
    class Told(Drawn):
        def set_epoch(self, epoch):
            self.epochs = [*getattr(self, "epochs", []), epoch]

    splits = {"train": Told(2, int), "test": Told(1, int)}
    train(splits, num_epochs=2, global_batch_size=1, num_train_iteration_per_test=1)
    assert (splits["train"].epochs, splits["test"].epochs) == ([0, 1], [0] * 4)


class ValueRange:
    def __init__(self, key: str = "values"):
        self.key, self.values = key, []

    def update(self, outputs):
        self.values += outputs[self.key].tolist()

    def merge(self, other):
        self.values += other.values

    def compute(self):
        return {"count": len(self.values), "top": torch.tensor(max(self.values))}


def metered(meters):
    return train(
        {"train": ids(2), "test": ids(5)},
        lambda self, model, batch: {"loss": model.w * 1, "values": batch[0]},
        f"output.meters={meters}",
        named={"ValueRange": ValueRange},
        global_batch_size=2,
        num_epochs=2,
    )


def test_a_meter_starts_afresh_for_each_evaluation_and_is_logged_by_split_and_name():
    run = metered("[ValueRange]")
    assert logged(run, "test_value_range_count") == {1: 5, 2: 5}
    assert run.metrics["test_value_range_top"] == 4


def test_a_meter_that_reads_what_the_forward_pass_lacks_is_named():
    with pytest.raises(TrainingError, match=r"value_range reads 'logits'.*loss, values"):
        metered("[{name: ValueRange, key: logits}]")


def test_two_meters_of_one_name_are_refused():
    with pytest.raises(OptsError, match="value_range"):
        metered("[ValueRange, {name: ValueRange, key: loss}]")
