"""Each model with each input and forward pass either trains or says why it can't."""

import math
from pathlib import Path

import pytest
import torch

from tests.module_maps.experiments import (
    SYNTHETIC,
    TINY_GPT,
    VERSE,
    assert_same_weights,
    refusal,
    train,
    write_idx_folder,
)
from trainer import load_run

INPUTS = {
    "idx": {"name": "idx_images", "folder": "images", "flip": True},
    "pictures": SYNTHETIC,
    "vectors": {**SYNTHETIC, "shape": [5]},
    "regression": {**SYNTHETIC, "task": "regression"},
    "text": {"name": "text", "path": "verse.txt", "context": 8},
    # As many positions as ids, so that no shape gives a mix-up of the two away.
    "tokens": {**SYNTHETIC, "task": "tokens", "shape": [10], "num_classes": 10},
}
MODELS = {
    "mlp": {"name": "mlp", "hidden": [4]},
    "convnet": {"name": "convnet", "channels": [2]},
    "resnet": {"name": "resnet", "blocks": [1, 1], "width": 16},
    "gpt": TINY_GPT,
}
FORWARDS = {
    "classification": "classification",
    "language_model": "language_model",
    "squared_error": "supervised",
    "cross_entropy": {"name": "supervised", "loss": "torch.nn:CrossEntropyLoss"},
}


@pytest.fixture(autouse=True)
def data(own_directory_and_maps):
    write_idx_folder()
    Path("verse.txt").write_text(VERSE)


def cause_of_refusal(input, model, forward):
    is_sequence = input in ("text", "tokens")
    if is_sequence != (model == "gpt"):
        return f"needs the data's {'input_shape' if is_sequence else 'vocab_size'}"
    if input == "vectors" and model != "mlp":
        return "takes images of (channels, height, width)"
    if forward == "squared_error":
        return None if input == "regression" else "but the targets have shape"
    if input == "regression":
        return "need whole-number labels"
    return "set forward=language_model" if is_sequence and forward != "language_model" else None


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("input", INPUTS)
def test_each_combination_trains_or_says_why_not(input, model):
    for forward in FORWARDS:
        stages = {"input": INPUTS[input], "model": MODELS[model], "forward": FORWARDS[forward]}
        if cause := cause_of_refusal(input, model, forward):
            assert cause in refusal(**stages), forward
        else:
            loss = train(f"output.folder={forward}", **stages).metrics["test_loss"]
            assert 0 < loss < 10, forward


USUAL = [
    ("idx", "mlp", "classification"),
    ("idx", "convnet", "classification"),
    ("regression", "resnet", "squared_error"),
    ("text", "gpt", "language_model"),
]


@pytest.mark.parametrize(("input", "model", "forward"), USUAL)
def test_speed_precision_and_reloading_keep_the_answer(input, model, forward):
    stages = {"input": INPUTS[input], "model": MODELS[model], "forward": FORWARDS[forward]}
    fast = train(**stages)
    assert_same_weights(fast.model, train("runtime.speed=off", "output.folder=off", **stages).model)
    torch.testing.assert_close(load_run("run").model.state_dict(), fast.model.state_dict())
    rough = train("runtime.precision=bf16", "output.folder=bf16", **stages)
    assert math.isclose(rough.metrics["test_loss"], fast.metrics["test_loss"], rel_tol=0.03)
