import math

import pytest
import torch

from tests.module_maps.experiments import TINY_GPT, assemble, refusal, train


def synthetic(**options):
    return {"name": "synthetic", "train_size": 512, "test_size": 64, **options}


ADAM = {"name": "adam", "lr": 0.05}
LINEAR = {"name": "mlp", "hidden": []}


def test_classes_can_be_learnt():
    trainer = train(input=synthetic(), model=LINEAR, optimizer=ADAM, steps=10, batch=64)
    assert trainer.metrics["test_accuracy"] > 0.95


def test_regression_is_a_linear_function_of_the_input():
    trainer = assemble(input=synthetic(task="regression", shape=[5]))
    inputs, targets = trainer.get_input_dataset("train").tensors
    weights = torch.linalg.lstsq(inputs, targets).solution
    inputs, targets = trainer.get_input_dataset("test").tensors
    torch.testing.assert_close(inputs @ weights, targets, atol=1e-4, rtol=0)
    assert targets.std() > 0.1


def test_tokens_can_be_learnt_down_to_their_entropy_and_no_further():
    stages = {"model": {**TINY_GPT, "width": 16}, "forward": "language_model"}
    data = synthetic(task="tokens", num_classes=5)
    trainer = train(input=data, **stages, optimizer={**ADAM, "lr": 0.02}, steps=60)
    assert trainer.data_spec == {"vocab_size": 5, "context": 32}
    assert trainer.metrics["test_loss"] == pytest.approx(math.log(2) + 0.03, abs=0.05)


def test_tokens_refuse_the_shape_of_an_image():
    assert "shape of [length]" in refusal(input=synthetic(task="tokens", shape=[1, 8, 8]))


@pytest.mark.parametrize("size", [8, 10**8], ids=["held", "made sample by sample"])
def test_samples_repeat_from_run_to_run_and_splits_share_none(size):
    data = synthetic(shape=[4], train_size=size, val_size=size, test_size=size)

    def samples():
        splits = map(assemble(input=data).get_input_dataset, ("train", "val", "test"))
        return [tuple(split[index][0].tolist()) for split in splits for index in (0, 1, size - 1)]

    first = samples()
    assert len(set(first)) == 9 and samples() == first
