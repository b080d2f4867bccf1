import pytest
import torch
from torch import nn

from module_maps.meters.accuracy import Accuracy
from module_maps.meters.perplexity import Perplexity
from tests.module_maps.experiments import given, train
from trainer import DataError


def test_accuracy_counts_each_labelled_sample_once_across_uneven_batches():
    model = nn.Linear(7, 7, bias=False)
    nn.init.eye_(model.weight)
    # Class 0 scores highest and class 6 lowest, so a label is its own rank.
    stages = given(model, -torch.arange(7.0).repeat(6, 1), torch.tensor([0, 1, 4, 5, 6, -100]))
    meters = "[accuracy, accuracy/top5, {name: accuracy, top_k: 2}, {name: accuracy, top_k: 9}]"
    overrides = "optimizer.lr=0", "epoch_iter.batch_per_device=4", f"output.meters={meters}"
    metrics = train(*overrides, **stages).metrics
    found = [metrics[f"test_accuracy{top}"] for top in ("", "_top2", "_top5", "_top9")]
    assert found == [1 / 5, 2 / 5, 3 / 5, 1]


def test_accuracy_merges_by_counts_and_takes_probabilities():
    first, second = Accuracy(), Accuracy()
    first.update({"prediction": torch.eye(2)[:1], "target": torch.tensor([0])})
    second.update({"prediction": torch.eye(2)[[0, 0, 0]], "target": torch.tensor([[0.3, 0.7]] * 3)})
    first.merge(second)
    assert first.compute() == 1 / 4


@pytest.mark.parametrize(
    ("prediction", "target", "cause"),
    [
        (torch.ones(3, 1), torch.ones(3, 1), "a score for each class"),
        (torch.eye(2), torch.ones(2, 2), "one label a sample"),
    ],
    ids=["regression", "several labels"],
)
def test_accuracy_refuses_targets_that_are_not_one_class_each(prediction, target, cause):
    meter = Accuracy()
    with pytest.raises(DataError, match=cause):
        meter.update({"prediction": prediction, "target": target})
        meter.compute()


def test_perplexity_is_the_geometric_mean_over_tokens():
    first, second = Perplexity(), Perplexity()
    first.update({"loss": torch.tensor(16.0).log(), "weight": 1})
    second.update({"loss": torch.tensor(1.0).log(), "weight": 3})
    second.update({"loss": torch.tensor(torch.nan), "weight": 0})
    first.merge(second)
    assert first.compute() == pytest.approx(2)
