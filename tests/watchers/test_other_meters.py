"""Any torchmetrics class, and functions, as meters."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.ranks import on_ranks
from tests.watchers.scoring import area, assert_metrics, drawn, scored
from trainer import OptsError

OWN = """
import torch
import torchmetrics


class Worst(torchmetrics.Metric):
    def __init__(self, power: int = 1):
        super().__init__()
        self.error = lambda a, b: (a - b).abs().max() ** power
        self.add_state("worst", torch.tensor(0.0), dist_reduce_fx="max")

    def update(self, preds, target):
        self.worst = torch.maximum(self.worst, self.error(preds, target))

    def compute(self):
        return self.worst


class Bias(torchmetrics.Metric):
    full_state_update = False

    def __init__(self):
        super().__init__()
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="mean")
        self.add_state("count", torch.tensor(0.0), dist_reduce_fx="mean")

    def update(self, preds, target):
        self.total += (preds - target).sum()
        self.count += len(target)

    def compute(self):
        return {"mean": self.total / self.count, "count": self.count}


def median_error(prediction, target, *, scale: float = 1.0):
    return scale * (prediction - target).abs().median()
"""


def check_correlations(batch):
    x, y = drawn(13, 1), drawn(13, 1, seed=1)
    meters = '["torchmetrics:PearsonCorrCoef", "torchmetrics:SpearmanCorrCoef"]'
    a, b = x.flatten().numpy(), y.flatten().numpy()
    expected = {
        "pearson_corr_coef": np.corrcoef(a, b)[0, 1],
        "spearman_corr_coef": np.corrcoef(a.argsort().argsort(), b.argsort().argsort())[0, 1],
    }
    assert_metrics(scored(x, y, meters, batch), expected)


def check_multiclass_accuracy(batch):
    scores, labels = drawn(13, 3), drawn(13, 3, seed=1).argmax(1)
    meters = '[{name: "torchmetrics:Accuracy", task: multiclass, num_classes: 3}]'
    found = scored(scores, labels, meters, batch, "classification")
    assert_metrics(found, {"accuracy": (scores.argmax(1) == labels).sum() / 13})


def check_logits_that_look_like_probabilities(batch):
    logits, labels = drawn(13).clamp(-0.1, 0.4), drawn(13, seed=1) > 0
    logits[-1] = 0.2
    meters = (
        '[{name: "torchmetrics:Accuracy", task: binary}, "torchmetrics.classification:BinaryAUROC"]'
    )
    forward = {"name": "supervised", "loss": "binary_cross_entropy"}
    expected = {
        "accuracy": ((logits > 0) == labels).sum() / 13,
        "binary_auroc": area(logits.numpy(), labels.numpy()),
    }
    assert_metrics(scored(logits, labels.float(), meters, batch, forward), expected)


def check_own_metrics_and_functions(batch):
    x, y = drawn(13), drawn(13, seed=1)
    meters = (
        '[{name: "own.py:Worst", power: 2}, "own.py:Bias", largest,'
        ' {name: "own.py:median_error", scale: 3}]'
    )
    expected = {
        "worst": (x - y).abs().max() ** 2,
        "bias_mean": (x - y).mean(),
        "bias_count": 13,
        "median_error": 3 * (x - y).abs().sort().values[6],
        "largest": x.max(),
    }
    named = {"largest": lambda prediction, target: torch.max(prediction)}
    assert_metrics(scored(x, y, meters, batch, named=named), expected)


CHECKS = [
    check_correlations,
    check_multiclass_accuracy,
    check_logits_that_look_like_probabilities,
    check_own_metrics_and_functions,
]


@pytest.fixture(autouse=True)
def own_meters(own_directory_and_maps):
    Path("own.py").write_text(OWN)


@pytest.mark.parametrize("check", CHECKS)
def test_one_rank_gives_the_value_of_the_whole_split(check):
    check(4)


def check_all():
    for check in CHECKS:
        check(4)
        check(1)  # Rank 1 gets no sample.
    return True


def test_two_ranks_give_the_value_of_the_whole_split():
    assert on_ranks(2, check_all) == [True, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [("task: multiclass", "num_classes"), ("task: binary, treshold: 1", "treshold"), ("", "task")],
)
def test_options_that_torchmetrics_refuses_are_refused_as_opts(options, cause):
    with pytest.raises(OptsError, match=cause):
        scored(drawn(4), torch.ones(4), f'[{{name: "torchmetrics:Accuracy", {options}}}]')
