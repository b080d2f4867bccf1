import pytest
import torch
from torch import nn

from tests.module_maps.experiments import assert_same_weights, given, logged, train

LABELS = torch.tensor([0, 0, 0, 1, 1, 0, 1])
VALUES = torch.linspace(-2, 2, 14).view(7, 2)


def cross_entropy(scores, weights):
    weights = torch.tensor(weights)[LABELS]
    return -(scores.softmax(1)[range(7), LABELS].log() * weights).sum() / weights.sum()


def binary(scores, positive):
    chance = scores[:, 0].sigmoid()
    return -(positive * LABELS * chance.log() + (1 - LABELS) * (1 - chance).log()).mean()


def huber(prediction):
    error = (prediction - VALUES).abs()
    return torch.where(error < 0.5, error**2 / 2, 0.5 * (error - 0.25)).mean()


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "definition"),
    [
        ("cross_entropy", 2, LABELS, lambda p: cross_entropy(p, [1, 1])),
        (
            {"name": "cross_entropy", "weight": [1, 9]},
            2,
            LABELS,
            lambda p: cross_entropy(p, [1, 9]),
        ),
        ("binary_cross_entropy", 1, LABELS, lambda p: binary(p, 1)),
        ({"name": "binary_cross_entropy", "pos_weight": [3]}, 1, LABELS, lambda p: binary(p, 3)),
        ("mse", 2, VALUES, lambda p: ((p - VALUES) ** 2).mean()),
        ("l1", 1, VALUES[:, 0], lambda p: (p[:, 0] - VALUES[:, 0]).abs().mean()),
        ({"name": "huber", "delta": 0.5}, 2, VALUES, huber),
    ],
)
def test_a_named_loss_in_micro_batches_follows_its_definition(loss, outputs, targets, definition):
    torch.manual_seed(0)
    model, inputs = nn.Linear(3, outputs), torch.randn(7, 3)
    forward = {"name": "supervised", "loss": loss}
    overrides = "epoch_iter.batch_per_device=3", "optimizer.lr=1"
    trained = train(*overrides, **given(model, inputs, targets), forward=forward, steps=1).model
    expected = definition(model(inputs))
    expected.backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert logged("train_loss") == pytest.approx([expected.item()], rel=1e-5)
    assert_same_weights(trained, model)
