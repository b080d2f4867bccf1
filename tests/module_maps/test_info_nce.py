import pytest
import torch
from torch import nn

from tests.module_maps.experiments import SYNTHETIC, given, logged, refusal, train
from tests.ranks import on_ranks


def problem(count):
    torch.manual_seed(0)
    return nn.Linear(4, 3), torch.randn(count, 4), torch.randn(count, 4)


def trained(counts):
    forward, outcomes = {"name": "info_nce", "temperature": 0.5}, {}
    for count in counts:
        overrides = "optimizer.lr=0.5", f"output.folder=run{count}"
        trainer = train(*overrides, **given(*problem(count)), forward=forward, steps=3)
        outcomes[count] = trainer.model.state_dict(), trainer.metrics["test_loss"]
    return outcomes


def by_definition(model, left, right):
    likeness = (torch.cosine_similarity(model(left)[:, None], model(right), dim=2) / 0.5).exp()
    return -sum((likeness.diag() / likeness.sum(axis)).log().mean() for axis in (0, 1)) / 2


@pytest.mark.parametrize(("ranks", "counts"), [(1, [8]), (2, [8, 5])])
def test_any_ranks_contrast_the_whole_batch(ranks, counts):
    by_rank = on_ranks(ranks, trained, counts) if ranks > 1 else [trained(counts)]
    for count in counts:
        assert_follows_the_definition(count, [outcomes[count] for outcomes in by_rank])


def assert_follows_the_definition(count, outcomes):
    model, *views = problem(count)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.5), []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := by_definition(model, *views)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert logged("train_loss", f"run{count}") == pytest.approx(losses, rel=1e-5)
    for weights, test_loss in outcomes:
        torch.testing.assert_close(weights, model.state_dict())
        assert test_loss == pytest.approx(by_definition(model, *views).item(), rel=1e-5)


def test_micro_batches_are_refused():
    stages = {**given(*problem(8)), "forward": "info_nce"}
    assert "batch_per_device" in refusal("epoch_iter.batch_per_device=2", **stages)


@pytest.mark.parametrize("data", [SYNTHETIC, {**SYNTHETIC, "task": "regression", "shape": [5]}])
def test_targets_are_not_taken_for_a_second_view(data):
    assert "two views of each sample" in refusal(input=data, forward="info_nce")
