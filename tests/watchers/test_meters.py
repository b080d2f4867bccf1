import math

import pytest
import torch
from torch.nn import functional
from torch.utils.data import IterableDataset

from tests.engine.kit import train
from tests.ranks import on_ranks
from tests.watchers.scoring import (
    Echo,
    assert_metrics,
    class_metrics,
    drawn,
    echoing,
    number_metrics,
    scored,
)
from trainer import DataError

OVER_CLASSES = (
    "[precision, recall, f1, auroc, confusion_matrix, {name: f1, average: micro},"
    " {name: f1, average: weighted}, {name: auroc, average: weighted}]"
)
OVER_NUMBERS = "[mae, rmse, r2]"


def ignoring(target):
    """A whole batch of 4, and one label more."""
    target = target.clone()
    target[4:8] = target.view(-1)[1] = -100
    return target


BITS, FLAGS = (drawn(13, seed=1) > 0).long(), (drawn(13, 3, seed=1) > 0).float()
LABELS = drawn(13, 3, seed=2).argmax(1)
CLASSES = {
    "binary": (drawn(13), BITS),
    "binary in a column": (drawn(13, 1), BITS),
    "binary logits that look like probabilities": (drawn(13).clamp(-0.1, 0.4), BITS),
    "binary logits past the sigmoid's range": (drawn(13) * 200, BITS),
    "binary with ignored labels": (drawn(13), ignoring(BITS)),
    "binary with smoothed labels": (drawn(13), BITS * 0.8 + 0.1),
    "binary masks": (drawn(13, 1, 2, 2), drawn(13, 1, 2, 2, seed=1) > 0),
    "multiclass": (drawn(13, 3), LABELS),
    "multiclass with ignored labels": (drawn(13, 3), ignoring(LABELS)),
    "a class that is predicted but never true": (drawn(13, 4), LABELS),
    "a class that never occurs": (drawn(13, 4) - torch.tensor([0, 0, 0, 9]), LABELS),
    "multiclass pixels": (drawn(13, 3, 2, 2), drawn(13, 3, 2, 2, seed=1).argmax(1)),
    "multilabel": (drawn(13, 3), FLAGS),
    "multilabel with ignored labels": (drawn(13, 3), ignoring(FLAGS)),
    "a label that never occurs": (drawn(13, 3), FLAGS * torch.tensor([1, 1, 0])),
}
NUMBERS = {
    "one output": (drawn(13), drawn(13, seed=1)),
    "one output in a column": (drawn(13, 1), drawn(13, seed=1)),
    "several outputs": (drawn(13, 3), drawn(13, 3, seed=1) * torch.tensor([1, 2, 9])),
    "tiny values": (drawn(13) * 1e-4, drawn(13, seed=1) * 1e-4),
    "values far from 0": (drawn(13).double() + 1e9, drawn(13, seed=1).double() + 1e9),
}
CASES = {
    **{name: (pair, OVER_CLASSES, class_metrics) for name, pair in CLASSES.items()},
    **{name: (pair, OVER_NUMBERS, number_metrics) for name, pair in NUMBERS.items()},
}


def check(case, batch):
    pair, meters, work_out = CASES[case]
    assert_metrics(scored(*pair, meters, batch), work_out(*pair), f"{case}, batches of {batch}")


@pytest.mark.parametrize("case", CASES)
def test_meters_give_the_value_of_the_whole_split(case):
    check(case, 4)  # The last batch has one sample.


@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize("case", ["binary", "multiclass", "multilabel", "several outputs"])
def test_the_batch_size_changes_nothing(case, batch):
    check(case, batch)


class OnSecondRank(IterableDataset):
    shards_itself = True

    def __init__(self, pair):
        self.pair = pair

    def __iter__(self):
        return zip(*self.pair, strict=True) if torch.distributed.get_rank() else iter(())


def check_on_this_rank():
    for case in CASES:
        check(case, 4)
    for case in ("multiclass", "several outputs"):
        check(case, 1)  # Rank 1 gets no sample.
        pair, meters, work_out = CASES[case]
        data = {"train": list(zip(*pair, strict=True)), "test": OnSecondRank(pair)}
        options = {"model": Echo, "global_batch_size": 4, "num_steps": 1, "folder": case}
        found = train(data, echoing, f"output.meters={meters}", **options).metrics
        assert_metrics(found, {f"test_{k}": v for k, v in work_out(*pair).items()}, case)
    return True


def test_two_ranks_give_the_same_values_even_if_one_has_no_sample():
    assert on_ranks(2, check_on_this_rank) == [True, True]


def test_a_class_with_no_area_is_not_a_number():
    prediction, target = CLASSES["a class that never occurs"]
    areas = scored(prediction, target, "[{name: auroc, average: none}]")["auroc_none"]
    assert [math.isnan(area) for area in areas] == [False, False, False, True]
    assert math.isnan(scored(drawn(4), torch.ones(4), "[auroc]")["auroc"])


def test_cross_entropy_with_probabilities_as_targets_is_multiclass():
    soft = functional.one_hot(LABELS) * 0.7 + 0.1
    found = scored(drawn(13, 3), soft, OVER_CLASSES, forward="classification")
    assert_metrics(found, class_metrics(drawn(13, 3), LABELS))


def test_a_model_that_gives_probabilities_is_cut_at_one_half():
    forward = {"name": "supervised", "loss": "torch.nn:BCELoss"}
    found = scored(drawn(13).sigmoid(), BITS.float(), OVER_CLASSES, forward=forward)
    assert_metrics(found, class_metrics(drawn(13), BITS))


@pytest.mark.parametrize("case", ["one output in a column", "several outputs"])
def test_a_model_may_squeeze_a_batch_of_one(case):
    class Squeezing(Echo):
        def forward(self, x):
            return super().forward(x).squeeze()

    found = scored(*NUMBERS[case], OVER_NUMBERS, forward="supervised", model=Squeezing)
    assert_metrics(found, number_metrics(*NUMBERS[case]))
    assert found.keys() == {"loss", "mae", "rmse", "r2"}


@pytest.mark.parametrize(
    ("prediction", "target", "meter", "message"),
    [
        (drawn(4), torch.tensor([-1, 1, 1, -1]), "f1", "labels from 0 to 1.*got -1"),
        (drawn(4, 3), torch.arange(4), "recall", "labels from 0 to 2.*got 3"),
        (drawn(4, 3), drawn(4), "auroc", r"shape \(4, 3\) with torch.float32 targets"),
        (drawn(4, 3), drawn(4), "mae", r"shape \(4, 3\)"),
        (drawn(4, 3), drawn(4), "r2", r"shape \(4, 3\)"),
    ],
)
def test_targets_that_do_not_fit_are_refused(prediction, target, meter, message):
    with pytest.raises(DataError, match=message):
        scored(prediction, target, f"[{meter}]")
