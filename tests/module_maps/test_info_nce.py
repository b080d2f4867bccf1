import pytest
import torch
from torch import nn

from tests.module_maps.experiments import SYNTHETIC, given, logged, refusal, train
from tests.ranks import on_ranks


def problem(count):
    torch.manual_seed(0)
    return nn.Linear(4, 3), torch.randn(count, 4), torch.randn(count, 4)


def trained(count):
    forward = {"name": "info_nce", "temperature": 0.5}
    trainer = train("optimizer.lr=0.5", **given(*problem(count)), forward=forward, steps=3)
    return trainer.model.state_dict(), trainer.metrics["test_loss"]


def by_definition(model, left, right):
    likeness = (torch.cosine_similarity(model(left)[:, None], model(right), dim=2) / 0.5).exp()
    return -sum((likeness.diag() / likeness.sum(axis)).log().mean() for axis in (0, 1)) / 2


@pytest.mark.parametrize(("ranks", "count"), [(1, 8), (2, 8), (2, 5)])
def test_any_ranks_contrast_the_whole_batch(ranks, count):
    outcomes = on_ranks(ranks, trained, count) if ranks > 1 else [trained(count)]
    model, *views = problem(count)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.5), []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := by_definition(model, *views)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert logged("train_loss") == pytest.approx(losses, rel=1e-5)
    for weights, test_loss in outcomes:
        torch.testing.assert_close(weights, model.state_dict())
        assert test_loss == pytest.approx(by_definition(model, *views).item(), rel=1e-5)


def test_micro_batches_are_refused():
    stages = {**given(*problem(8)), "forward": "info_nce"}
    assert "batch_per_device" in refusal("epoch_iter.batch_per_device=2", **stages)


@pytest.mark.parametrize("data", [SYNTHETIC, {**SYNTHETIC, "task": "regression", "shape": [5]}])
def test_targets_are_not_taken_for_a_second_view(data):
    assert "two views of each sample" in refusal(input=data, forward="info_nce")
