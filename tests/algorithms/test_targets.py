"""label_smoothing, mixup and cutmix, against torch's own cross-entropy."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.algorithms.kit import linear, listed, only_the_loss, seeded, stepped, train_a_copy
from tests.engine.kit import assert_same_weights, labelled, logged
from trainer import OptsError

WEIGHTS = [1.0, 2.0, 6.0]
SMOOTHING = {"name": "label_smoothing", "smoothing": 0.3}


def by_nll(self, model, batch):
    return {"loss": functional.nll_loss(model(batch[0]).log_softmax(1), batch[1])}


@pytest.mark.parametrize(
    ("forward", "settings"),
    [
        ("classification", {}),
        (only_the_loss, {}),
        (by_nll, {}),
        ({"name": "classification", "class_weights": WEIGHTS}, {"weight": torch.tensor(WEIGHTS)}),
        (
            {"name": "supervised", "loss": {"name": "cross_entropy", "ignore_index": 1}},
            {"ignore_index": 1},
        ),
    ],
)
def test_label_smoothing_is_torchs_and_leaves_evaluation_plain(forward, settings):
    model, data = linear(), labelled(12)
    x, y = data.tensors
    splits = {"train": data, "test": data}
    run = train_a_copy(
        model, splits, forward, listed(SMOOTHING), batch_per_device=5, global_batch_size=12
    )

    def loss(model, smoothing=0.3):
        return functional.cross_entropy(model(x), y, label_smoothing=smoothing, **settings)

    assert_same_weights(run.model, stepped(model, loss))
    assert logged(run, "train_loss")[1] == pytest.approx(loss(model).item())
    assert run.metrics["test_loss"] == pytest.approx(loss(run.model, 0).item())


@pytest.mark.parametrize("places", [(5,), (4, 5), (2, 4, 5)])
def test_label_smoothing_takes_a_label_for_each_place_some_masked(places):
    model = seeded(lambda: (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(places) - 1](2, 3, 1))
    x, y = seeded(lambda: (torch.randn(6, 2, *places), torch.randint(3, (6, *places))))
    y[:2] = -100
    run = train_a_copy(model, TensorDataset(x, y), only_the_loss, listed(SMOOTHING))
    expected = stepped(model, lambda m: functional.cross_entropy(m(x), y, label_smoothing=0.3))
    assert_same_weights(run.model, expected)


def test_a_penalty_that_is_added_to_the_cross_entropy_is_kept():
    model, data = linear(), labelled(8)

    def loss(model, batch, smoothing):
        plain = functional.cross_entropy(model(batch[0]), batch[1], label_smoothing=smoothing)
        return 0.005 * model[1].weight.square().sum() + plain + 1

    run = train_a_copy(model, data, lambda self, m, batch: loss(m, batch, 0), listed(SMOOTHING))
    assert_same_weights(run.model, stepped(model, lambda m: loss(m, data.tensors, 0.3)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, y: functional.cross_entropy(scores, y, label_smoothing=0.01),
        lambda scores, y: functional.cross_entropy(scores, y, reduction="sum"),
        lambda scores, y: functional.cross_entropy(scores, y) * 0.999,
        lambda scores, y: functional.cross_entropy(scores, functional.one_hot(y, 3).float()),
        lambda scores, y: sum(functional.cross_entropy(s, y) for s in (scores, -scores)),
        lambda scores, y: functional.nll_loss(scores, y),
    ],
)
def test_a_loss_that_is_nearly_a_cross_entropy_is_refused(loss):
    def forward(self, model, batch):
        scores = model(batch[0])
        return {"loss": loss(scores, batch[1]), "prediction": scores, "target": batch[1]}

    with pytest.raises(OptsError, match=r"label_smoothing can't act.*(one mean|log-probab)"):
        train_a_copy(linear(), labelled(8), forward, listed(SMOOTHING))


def mixed(*algorithms, labels=None, settings=None, steps=1):
    """Image i is 1 all over channel i, so a blend's channel means say what is in it."""
    x = torch.eye(8)[:, :, None, None].repeat(1, 1, 6, 6)
    y = torch.arange(8) % 3 if labels is None else labels
    model, seen = linear(8 * 36), []

    def forward(self, model, batch):
        seen.append(batch[0])
        return functional.cross_entropy(model(batch[0]), batch[1], **settings or {})

    run = train_a_copy(model, TensorDataset(x, y), forward, listed(*algorithms), num_steps=steps)
    return model, run.model, seen, y


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("mixing", [{"name": "mixup", "alpha": 4}, {"name": "cutmix", "alpha": 4}])
def test_the_targets_are_mixed_as_the_images_are(mixing, smoothing):
    model, trained, (images,), y = mixed(*[SMOOTHING] * bool(smoothing), mixing)
    shares = images.mean((2, 3))
    assert 0 < shares.diag().min() < 0.99
    torch.testing.assert_close(shares.sum(0), torch.ones(8))  # The partners are a permutation.
    soft = shares @ functional.one_hot(y).float()
    expected = stepped(
        model, lambda m: functional.cross_entropy(m(images), soft, label_smoothing=smoothing)
    )
    assert_same_weights(trained, expected)


def test_mixup_is_the_papers_sum_of_two_losses_with_class_weights_and_masked_labels():
    y = torch.tensor([0, 1, 2, 255, 1, 255, 2, 0])
    settings = {"weight": torch.tensor(WEIGHTS), "ignore_index": 255, "label_smoothing": 0.0}
    model, trained, (images,), _ = mixed(
        {"name": "mixup", "alpha": 4}, SMOOTHING, labels=y, settings=settings
    )
    shares = images.mean((2, 3))
    share = shares.diag().min()
    partners = (shares - share * torch.eye(8)).argmax(1)
    loss = nn.CrossEntropyLoss(**settings | {"label_smoothing": 0.3})
    expected = stepped(
        model, lambda m: share * loss(m(images), y) + (1 - share) * loss(m(images), y[partners])
    )
    assert_same_weights(trained, expected)


def test_mixups_share_has_the_beta_distributions_spread():
    shares = torch.stack([x.mean((2, 3)).diag().min() for x in mixed("mixup", steps=200)[2]])
    assert shares.mean() == pytest.approx(0.5, abs=0.1)
    assert shares.var() == pytest.approx(1 / (4 * (2 * 0.2 + 1)), abs=0.025)


def test_cutmix_pastes_one_box_with_its_probability():
    seen = mixed({"name": "cutmix", "alpha": 50, "probability": 0.25}, steps=120)[2]
    boxes = [(torch.einsum("iihw->ihw", x) == 0).any(0) for x in seen]
    assert all(torch.equal(box, box.any(1)[:, None] & box.any(0)) for box in boxes)
    assert 18 < sum(box.any() for box in boxes) < 42


def test_a_micro_batch_with_every_label_masked_adds_nothing():
    model, data = linear(), labelled(8)
    x, y = data.tensors
    y[:4] = -100
    sizes = {"global_batch_size": 8, "batch_per_device": 4}
    run = train_a_copy(model, data, "classification", listed(SMOOTHING), **sizes)
    expected = stepped(model, lambda m: functional.cross_entropy(m(x), y, label_smoothing=0.3))
    assert_same_weights(run.model, expected)
