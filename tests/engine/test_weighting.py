"""A step's gradient is that of sum(loss * weight) / sum(weight) over the global batch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.engine.kit import (
    assert_same_weights,
    column,
    labelled,
    logged,
    loss_is_w,
    sgd,
    train,
)
from trainer import OptsError

pytestmark = pytest.mark.usefixtures("either_weight_path")


def squared_error(self, model, batch):
    return ((model.w - batch[0]) ** 2).mean()


def test_micro_batches_count_by_their_samples():
    run = train(
        column(3, 3, 3, 1),
        squared_error,
        optimizer=sgd(0.1),
        global_batch_size=4,
        batch_per_device=3,
    )
    assert run.model.w.item() == pytest.approx(0.5)
    assert logged(run, "train_loss") == {1: pytest.approx(7.0)}


@pytest.mark.parametrize(("drop_last", "steps"), [(False, 2), (True, 1)])
def test_the_short_last_step_is_a_full_strength_mean(drop_last, steps):
    sizes = {"global_batch_size": 4, "batch_per_device": 1, "drop_last": drop_last}
    run = train(column(*range(5)), loss_is_w, **sizes)
    assert (run.step, run.model.w.item()) == (steps, -steps)


@pytest.mark.parametrize("micro", [None, 1, 2])
def test_a_declared_weight_counts_for_the_loss_and_for_logged_scalars(micro):
    def forward(self, model, batch):
        values, counts = batch
        mean = (values * counts).sum() / counts.sum()
        return {"loss": model.w * mean, "weight": counts.sum(), "value": mean}

    data = TensorDataset(torch.tensor([1.0, 2.0, 10.0]), torch.tensor([5, 3, 2]))
    run = train({"train": data, "test": data}, forward, global_batch_size=3, batch_per_device=micro)
    assert run.model.w.item() == pytest.approx(-3.1)
    assert run.metrics["train_value"] == run.metrics["test_value"] == pytest.approx(3.1)
    assert run.metrics["test_loss"] == pytest.approx(-(3.1**2))


@pytest.mark.parametrize("micro", [None, 1, 2])
def test_class_weights_give_the_gradient_of_the_whole_batch(micro):
    inputs, labels = labelled(4).tensors[0], torch.tensor([0, 0, 1, 1])
    plain = nn.Linear(4, 2)
    run = train(
        TensorDataset(inputs, labels),
        {"name": "classification", "class_weights": [1, 9]},
        model=lambda: copy.deepcopy(plain),
        global_batch_size=4,
        batch_per_device=micro,
    )
    functional.cross_entropy(plain(inputs), labels, torch.tensor([1.0, 9.0])).backward()
    torch.optim.SGD(plain.parameters(), 1).step()
    assert_same_weights(run.model, plain)


@pytest.mark.parametrize("micro", [None, 1])
@pytest.mark.parametrize("keeps_a_dimension", [False, True])
def test_masked_samples_count_for_nothing_and_the_log_marks_an_empty_step(
    micro, keeps_a_dimension, caplog
):
    def forward(self, model, batch):
        mask = batch[0]
        loss = (model.w * mask).sum(0, keepdim=keeps_a_dimension) / mask.sum()  # 0 / 0 if empty.
        return {"loss": loss, "weight": mask.sum()}

    run = train(column(1, 0, 0, 0, 1, 1), forward, global_batch_size=2, batch_per_device=micro)
    assert run.model.w.item() == -2
    assert logged(run, "empty") == {2: True}
    assert logged(run, "train_loss") == {1: 0, 3: -1}
    assert "Step 2 was empty" in caplog.text


def test_an_empty_step_is_logged_between_logged_steps_too():
    inputs, labels = labelled(8).tensors
    labels[:2] = -100
    run = train(
        TensorDataset(inputs, labels),
        "classification",
        "output.log_every_steps=100",
        model=lambda: nn.Linear(4, 3),
        optimizer="adamw",
        global_batch_size=2,
    )
    assert logged(run, "empty") == {1: True}
    assert run.model.weight.isfinite().all()


@pytest.mark.parametrize("micro", [None, 1])
def test_clipping_sees_the_gradient_of_the_whole_batch(micro):
    """The samples' gradients are 10 and -4: clipped apart, they would cancel."""
    run = train(
        column(10, -4),
        lambda self, model, batch: (model.w * batch[0]).mean(),
        update={"name": "standard", "clip_norm": 2},
        global_batch_size=2,
        batch_per_device=micro,
    )
    assert run.model.w.item() == pytest.approx(-2, abs=1e-5)


@pytest.mark.parametrize("micro", [None, 3])
def test_a_sparse_gradient_is_weighted_too(micro):
    plain, tokens = nn.Embedding(5, 2, sparse=True), torch.tensor([0, 1, 1, 4])

    def forward(self, model, batch):
        return {"loss": model(batch[0]).square().mean(), "weight": torch.tensor(2 * len(batch[0]))}

    run = train(
        TensorDataset(tokens),
        forward,
        model=lambda: copy.deepcopy(plain),
        global_batch_size=4,
        batch_per_device=micro,
    )
    plain(tokens).square().mean().backward()
    torch.optim.SGD(plain.parameters(), 1).step()
    assert_same_weights(run.model, plain)


def info_nce(model, left, right, gather=lambda rows: rows):
    scores = gather(model(left)) @ gather(model(right)).T
    return functional.cross_entropy(scores, torch.arange(len(scores)))


def contrastive(**options):
    def gen_forward_pass_builder_fun(self, model, is_train):
        return lambda batch: info_nce(model, *batch, self.gather)

    stage = {"whole_batch": True, "gen_forward_pass_builder_fun": gen_forward_pass_builder_fun}
    pairs = TensorDataset(labelled(8).tensors[0], labelled(8, seed=1).tensors[0])
    return train(pairs, "pairs", named={"pairs": stage}, global_batch_size=8, **options), pairs


def test_a_loss_that_couples_samples_sees_the_whole_batch():
    plain = nn.Linear(4, 3)
    run, pairs = contrastive(model=lambda: copy.deepcopy(plain), batch_per_device=8)
    info_nce(plain, *pairs.tensors).backward()
    torch.optim.SGD(plain.parameters(), 1).step()
    assert_same_weights(run.model, plain)


def test_a_loss_that_couples_samples_is_not_accumulated(tmp_path):
    with pytest.raises(OptsError, match=r"whole_batch.*batch_per_device of at least 8"):
        contrastive(batch_per_device=2, folder="run")
    assert not (tmp_path / "run").exists()
