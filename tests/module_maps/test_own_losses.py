"""`supervised` with a loss of the user's own."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.engine.kit import labelled, train
from trainer import DataError

WEIGHTS = torch.tensor([1.0, 9.0, 1.0])


def weighted(prediction, target):
    return nn.CrossEntropyLoss(WEIGHTS)(prediction, target)


def run(data, loss, outputs, **sizes):
    def model():
        return nn.Linear(4, outputs)

    named = {"own_loss": loss}
    return train(data, "supervised", "forward.loss=own_loss", model=model, named=named, **sizes)


def test_class_weights_inside_it_give_the_gradient_of_the_whole_batch():
    data = labelled(8)
    torch.manual_seed(0)
    plain = nn.Linear(4, 3)
    weighted(plain(data.tensors[0]), data.tensors[1]).backward()
    split = run(data, weighted, 3, global_batch_size=8, batch_per_device=1)
    torch.testing.assert_close(split.model.weight, plain.weight - plain.weight.grad)


def test_pairing_every_prediction_with_every_target_is_refused():
    data = TensorDataset(torch.ones(8, 4), torch.ones(8))
    with pytest.raises(DataError, match="every prediction with every target"):
        run(data, lambda p, y: (p - y).abs().mean(), 1)
    assert run(data, lambda p, y: (p.flatten() - y).abs().mean(), 1).step == 1
