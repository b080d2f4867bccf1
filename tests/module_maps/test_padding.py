from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.nn import functional

from module_maps.collators.padding import padding
from tests.conformance import Ragged
from tests.module_maps.experiments import assert_same_weights, given, train
from trainer import DataError

Sample = namedtuple("Sample", "ids label")
PADDED = tensor([[1, 2], [3, 9]])
TARGETS = tensor([[1, 2], [3, -100]])


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[1, 2], [3]], PADDED),
        ([np.array([1, 2]), np.array([3])], PADDED),
        ([[], [3]], tensor([[9], [3]])),
        ([[1], [0.5, 2]], tensor([[1, 9], [0.5, 2]])),
        ([([1, 2],), ([3],)], [PADDED]),
        ([([1, 2], 0), ([3], 1)], [PADDED, tensor([0, 1])]),
        ([[[1, 2], [1, 2]], [[3], [3]]], [PADDED, TARGETS]),
        ([(0, np.uint8([1, 2])), (1, np.uint8([3]))], [tensor([0, 1]), TARGETS]),
        ([([1, 2], [True, True]), ([3], [True])], [PADDED, PADDED != 9]),
        ([([1, 2], [0.5]), ([3], [1.5])], [PADDED, tensor([[0.5], [1.5]])]),
        ([({"ids": [1, 2]}, 0), ({"ids": [3]}, 1)], [{"ids": PADDED}, tensor([0, 1])]),
        (
            [([[1, 2]], 0), ([[3, 4], [5, 6]], 1)],
            [tensor([[[1, 2], [9, 9]], [[3, 4], [5, 6]]]), tensor([0, 1])],
        ),
    ],
)
def test_each_shape_of_sample_is_padded(samples, expected):
    torch.testing.assert_close(padding(samples, value=9), expected)


def test_a_dict_has_its_ids_masks_and_labels_padded_each_in_their_way():
    samples = [
        {"ids": ids, "attention_mask": [1] * len(ids), "labels": ids, "text": text}
        for ids, text in (([1, 2], "ab"), ([3], "c"))
    ]
    batch = padding(samples, value=9)
    assert batch.pop("text") == ["ab", "c"]
    expected = {"ids": PADDED, "attention_mask": tensor([[1, 1], [1, 0]]), "labels": TARGETS}
    torch.testing.assert_close(batch, expected)


def test_a_named_tuple_keeps_its_names():
    assert padding([Sample([1, 2], 0), Sample([3], 1)], value=9).ids.equal(PADDED)


def test_real_valued_targets_are_padded_only_with_a_value_that_the_user_chose():
    samples = [([1, 2], [0.5, 0.5]), ([3], [0.5])]
    with pytest.raises(DataError, match="Set target_value"):
        padding(samples)
    assert padding(samples, target_value=-1)[1].tolist() == [[0.5, 0.5], [0.5, -1]]


def test_samples_that_differ_in_another_dimension_are_refused():
    with pytest.raises(DataError, match="only the first dimension"):
        padding([torch.zeros(3, 4), torch.zeros(3, 5)])


def test_padded_micro_batches_train_as_the_bare_tokens_do():
    torch.manual_seed(0)
    model, data = nn.Embedding(5, 5), Ragged()
    ids, targets = map(torch.cat, zip(*(data[index] for index in range(len(data))), strict=True))
    collated = {"name": "tests.conformance:Ragged", "collate": {"name": "padding", "value": 4}}
    stages = {**given(model, ids, targets), "input": collated, "batch": len(data)}
    overrides = "epoch_iter.batch_per_device=5", "optimizer.lr=1"
    trained = train(*overrides, **stages, forward="language_model", steps=1).model
    functional.cross_entropy(model(ids), targets).backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert_same_weights(trained, model)
