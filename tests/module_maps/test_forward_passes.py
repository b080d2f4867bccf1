"""One step in micro-batches must equal torch's own loss on the whole batch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.module_maps.experiments import assert_same_weights, given, logged, refusal, train
from tests.support import write
from trainer import DataError

LABELS = torch.tensor([0, 0, 1, 2, 2])
MASKED = torch.tensor([-100, -100, 1, 2, -100])
WEIGHTS = [1.0, 9.0, 0.5]
NUMBERS = torch.linspace(-1, 2, 15).view(5, 3)
PROBABILITIES = NUMBERS.sin().softmax(1)


def supervised(loss, **options):
    name = loss if ":" in loss else f"torch.nn:{loss}"
    return {"name": "supervised", "loss": {"name": name, **options}}


def check_step(forward, loss, targets, model=None, inputs=None):
    torch.manual_seed(0)
    model = model or nn.Linear(4, 3)
    inputs = torch.randn(5, 4) if inputs is None else inputs
    overrides = "epoch_iter.batch_per_device=2", "epoch_iter.shuffle=false", "optimizer.lr=0.5"
    trainer = train(*overrides, **given(model, inputs, targets), forward=forward, steps=1)
    before = loss(model(inputs), targets)
    before.backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    assert_same_weights(trainer.model, model)
    assert logged("train_loss") == [pytest.approx(before.item(), rel=1e-5)]
    after = loss(model(inputs), targets).item()
    assert trainer.metrics["test_loss"] == pytest.approx(after, rel=1e-5)
    return trainer


WEIGHTED = {"name": "classification", "class_weights": WEIGHTS}
WEIGHTED_LOSS = nn.CrossEntropyLoss(torch.tensor(WEIGHTS))
CASES = {
    "labels": ("classification", nn.CrossEntropyLoss(), LABELS),
    "masked labels": ("classification", nn.CrossEntropyLoss(), MASKED),
    "a column of int32": (
        "classification",
        lambda scores, labels: functional.cross_entropy(scores, labels[:, 0].long()),
        LABELS[:, None].int(),
    ),
    "class weights": (WEIGHTED, WEIGHTED_LOSS, LABELS),
    "class weights, masked": (WEIGHTED, WEIGHTED_LOSS, MASKED),
    "class weights, probabilities": (WEIGHTED, WEIGHTED_LOSS, PROBABILITIES),
    "squared error by default": ("supervised", nn.MSELoss(), NUMBERS),
    "double targets": (
        "supervised",
        lambda numbers, doubles: functional.mse_loss(numbers.double(), doubles),
        NUMBERS.double(),
    ),
    "an option": (supervised("HuberLoss", delta=0.3), nn.HuberLoss(delta=0.3), NUMBERS),
    "a function": (supervised("torch.nn.functional:l1_loss"), nn.L1Loss(), NUMBERS),
    "weighted and smoothed": (
        supervised("CrossEntropyLoss", weight=WEIGHTS, label_smoothing=0.1),
        nn.CrossEntropyLoss(torch.tensor(WEIGHTS), label_smoothing=0.1),
        LABELS,
    ),
    "a weighted function": (
        supervised("torch.nn.functional:cross_entropy", weight=WEIGHTS),
        WEIGHTED_LOSS,
        LABELS,
    ),
    "an ignored label above the classes": (
        supervised("CrossEntropyLoss", ignore_index=255),
        nn.CrossEntropyLoss(ignore_index=255),
        torch.tensor([255, 0, 1, 2, 255]),
    ),
    "batchmean": (
        supervised("KLDivLoss", reduction="batchmean"),
        nn.KLDivLoss(reduction="batchmean"),
        PROBABILITIES,
    ),
    "margins": (supervised("MultiMarginLoss"), nn.MultiMarginLoss(), LABELS),
    "several labels": (
        supervised("BCEWithLogitsLoss", pos_weight=WEIGHTS),
        lambda scores, on: nn.BCEWithLogitsLoss(pos_weight=torch.tensor(WEIGHTS))(scores, on * 1.0),
        NUMBERS > 0,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_step_equals_torchs_loss_on_the_whole_batch(case):
    check_step(*CASES[case])


def test_a_column_of_predictions_is_not_broadcast_against_a_row_of_targets():
    def loss(prediction, target):
        return (prediction[:, 0] - target).square().mean()

    check_step("supervised", loss, NUMBERS[:, 0], nn.Linear(4, 1))


def test_classification_scores_each_pixel_of_a_segmentation():
    labels = torch.arange(5 * 4).view(5, 2, 2) % 3
    labels[0, 0] = -100
    images = torch.arange(5 * 8.0).view(5, 2, 2, 2).sin()
    check_step("classification", nn.CrossEntropyLoss(), labels, nn.Conv2d(2, 3, 1), images)


def test_language_model_weighs_each_token_equally():
    ids = torch.arange(20).view(5, 4) % 3
    next_ids = torch.where(torch.arange(4) < torch.tensor([[1], [0], [4], [4], [2]]), 2 - ids, -100)

    def loss(logits, next_ids):
        return functional.cross_entropy(logits.transpose(1, 2), next_ids)

    metrics = check_step("language_model", loss, next_ids, nn.Embedding(3, 3), ids).metrics
    assert metrics["test_perplexity"] == pytest.approx(math.exp(metrics["test_loss"]))


def test_a_users_loss_may_give_its_own_weight():
    source = """
        def positives(prediction, target):
            errors = (prediction - target)[target > 0].square()
            return {"loss": errors.mean(), "weight": len(errors)}
    """

    def loss(prediction, target):
        return (prediction - target)[target > 0].square().mean()

    check_step(supervised(write("losses.py", source) + ":positives"), loss, NUMBERS)


@pytest.mark.parametrize(
    ("forward", "targets", "cause"),
    [
        ("classification", LABELS + 1, "the label 3, but the model scores only 3 classes"),
        ("classification", LABELS - 1, "the label -1"),
        ("classification", LABELS * 1.0, "need whole-number labels"),
        ({**WEIGHTED, "class_weights": [1, 2]}, LABELS, "2 class weights for 3 classes"),
        ({**WEIGHTED, "class_weights": [1, 2]}, PROBABILITIES, "2 class weights for 3 classes"),
        ("supervised", NUMBERS[:, :2], "predicts shape (5, 3), but the targets have shape (5, 2)"),
        (supervised("MSELoss", reduction="sum"), NUMBERS, "a loss that is a mean"),
        (supervised("GaussianNLLLoss"), NUMBERS, "which GaussianNLLLoss doesn't take"),
    ],
)
def test_targets_and_losses_that_dont_fit_are_refused(forward, targets, cause):
    assert cause in refusal(**given(nn.Linear(4, 3), torch.ones(5, 4), targets), forward=forward)


@pytest.mark.parametrize("forward", ["classification", "language_model", "supervised"])
def test_a_model_that_returns_a_tuple_is_refused(forward):
    stages = given(nn.RNN(4, 3), torch.ones(5, 4), LABELS)
    assert "returns one tensor, not a tuple" in refusal(**stages, forward=forward)


def test_batches_that_are_not_pairs_are_refused():
    source = """
        def rows():
            return [{"image": 1.0, "label": 0}] * 4
    """
    stages = {**given(nn.Linear(1, 2), LABELS, LABELS), "input": write("d.py", source) + ":rows"}
    assert "got a dict of image, label" in refusal(**stages)


def test_a_label_first_met_in_evaluation_is_named_and_doesnt_block_the_corrected_run():
    source = """
        import torch

        def rows(top):
            return torch.utils.data.TensorDataset(torch.eye(2), torch.tensor([0, top]))
    """
    splits = {"train": {"top": 1}, "test": {"top": 4}}
    data = {"name": write("d.py", source) + ":rows", "splits": splits}
    with pytest.raises(DataError, match="the label 4, but the model scores only 2 classes"):
        train(input=data)
    assert train("model.num_classes=5", input=data).step == 2
