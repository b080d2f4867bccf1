"""cutout, progressive_resizing and seq_length_warmup."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.algorithms.kit import batches_seen, listed, seeded, train_a_copy
from tests.engine.kit import Drawn, labelled
from trainer import OptsError

WARMUP = {"name": "seq_length_warmup", "final_length": 40, "initial_length": 4, "multiple": 4}


def test_cutout_zeroes_a_square_around_a_uniform_centre_however_the_batch_is_split():
    data = TensorDataset(torch.ones(600, 2, 8, 8))
    ((images,),) = batches_seen(data, listed("cutout"), global_batch_size=600)
    papers = torch.ones(64, 8, 8)
    for centre, mask in enumerate(papers):
        y, x = divmod(centre, 8)
        mask[max(0, y - 2) : y + 2, max(0, x - 2) : x + 2] = 0
    assert torch.equal(images[:, 0].unique(dim=0), papers.unique(dim=0))
    assert torch.equal(images[:, 0], images[:, 1])
    assert data.tensors[0].all()
    parts = batches_seen(data, listed("cutout"), global_batch_size=600, batch_per_device=250)
    assert torch.equal(torch.cat([part[0] for part in parts]), images)


def test_images_grow_from_start_to_end():
    data = labelled(2, (1, 32, 16))
    growing = {"name": "progressive_resizing", "start": 0.25, "end": 6, "multiple": 2}
    seen = batches_seen(data, listed(growing), num_steps=8)
    sides = [(16, 8)] * 3 + [(20, 10), (24, 12), (28, 14), (32, 16), (32, 16)]
    assert [x.shape[2:] for x, _ in seen] == sides
    torch.testing.assert_close(seen[0][0], functional.avg_pool2d(data.tensors[0], 2))
    assert torch.equal(seen[-1][0], data.tensors[0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resizing_takes_a_model_with_no_forward_and_trains_it_from_the_first_step(precision):
    model = seeded(lambda: nn.ModuleDict({"encode": nn.Conv2d(1, 3, 3)}))

    def forward(self, model, batch):
        return functional.cross_entropy(model["encode"](batch[0]).mean((2, 3)), batch[1])

    overrides = listed("progressive_resizing"), f"runtime.precision={precision}"
    run = train_a_copy(model, labelled(4, (1, 8, 8)), forward, *overrides)
    assert not (run.model["encode"].weight == model["encode"].weight).any()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (TensorDataset(torch.ones(2, 1, 8, 8), torch.ones(2, 8, 8)), "no longer line up"),
        (labelled(2, (1, 4, 4)), "too small to shrink"),
    ],
)
def test_images_that_cannot_be_resized_are_refused(data, reason):
    with pytest.raises(OptsError, match=reason):
        batches_seen(data, listed("progressive_resizing"))


def test_sequences_grow_in_a_straight_line_rounded_down():
    ids = torch.arange(80).view(2, 40)
    seen = batches_seen(TensorDataset(ids, ids + 1), listed({**WARMUP, "end": 0.5}), num_steps=8)
    for (inputs, targets), length in zip(seen, [4, 12, 20, 28, 40, 40, 40, 40], strict=True):
        assert torch.equal(inputs, ids[:, :length]) and torch.equal(targets, inputs + 1)


def test_a_dict_of_sequences_is_cut_and_its_labels_are_left():
    ids = torch.arange(40)
    data = Drawn(6, lambda index: {"ids": ids, "mask": ids > 0, "label": index, "name": "a"})
    batch = batches_seen(data, listed(WARMUP), num_steps=4)[0]
    assert batch["ids"].shape == batch["mask"].shape == (6, 4)
    assert (batch["label"].tolist(), batch["name"]) == (list(range(6)), ["a"] * 6)


@pytest.mark.parametrize(
    "data", [labelled(2, (40,)), TensorDataset(torch.ones(2, 40).long(), torch.ones(2, 7))]
)
def test_features_and_label_vectors_are_never_cut_as_if_they_were_sequences(data):
    with pytest.raises(OptsError, match="token ids, with all sequences of one shape"):
        batches_seen(data, listed(WARMUP), num_steps=4)
