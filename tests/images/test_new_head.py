"""The algorithm new_head."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.images.kit import refusal, train, write_photos
from trainer import load_run, predict_run


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 1000)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1))
        self.neck = nn.Linear(4, 6)

    def forward(self, images):
        return self.head(self.neck(self.body(images).flatten(1)))


def all_convolutional():
    layers = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 1000, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten())


@pytest.fixture(autouse=True)
def photos():
    write_photos()


def changed_by(algorithm, variance=2.0):
    before = HeadFirst().state_dict() | {"body.1.running_var": torch.full((4,), variance)}
    save_file(before, "pretrained.safetensors")
    options = f"algorithms=[{algorithm}]", "model.init_from=pretrained.safetensors"
    train(*options, "epoch_iter.num_epochs=2", model=f"{__file__}:HeadFirst")
    after = load_file("run/model.safetensors")
    assert after["head.weight"].shape == load_run("run").model.head.weight.shape == (3, 6)
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_it_replaces_the_layer_that_runs_last_and_all_the_model_trains():
    assert changed_by("new_head") >= {"body.0.weight", "body.1.running_mean", "neck.weight"}


def test_frozen_leaves_all_but_the_head_as_it_was_batchnorms_statistics_included():
    assert changed_by("new_head/frozen") == {"head.weight", "head.bias"}


@pytest.mark.parametrize(("variance", "is_kept"), [(2.0, True), (1.0, False)])
def test_statistics_are_kept_only_if_they_were_learnt(variance, is_kept):
    changed = changed_by("{name: new_head, keep_statistics: true}", variance)
    assert "body.1.weight" in changed and ("body.1.running_var" not in changed) == is_kept


def test_a_convolutional_head_learns_through_its_relu():
    longer = "optimizer=adamw", "optimizer.lr=0.01", "epoch_iter.num_epochs=5"
    trainer = train("algorithms=[new_head]", *longer, model=f"{__file__}:all_convolutional")
    assert trainer.model[1].out_channels == 3 and trainer.metrics["test_accuracy"] == 1


def test_a_layer_may_be_named():
    model = f"{__file__}:HeadFirst"
    message = refusal("algorithms=[{name: new_head, layer: fc}]", model=model)
    assert "called 'fc'" in message and "head, body.0, neck" in message
    named = train("algorithms=[{name: new_head, layer: head}]", model=model)
    assert named.model.head.out_features == 3


@pytest.mark.parametrize(
    ("library", "model"),
    [
        ("timm", {"name": "timm:create_model", "model_name": "resnet10t"}),
        ("timm", {"name": "timm:create_model", "model_name": "efficientformerv2_s0"}),
        ("torchvision", "torchvision.models:resnet18"),
        ("torchvision", "torchvision.models:squeezenet1_1"),
    ],
)
def test_a_librarys_model_gets_a_head_by_import_path(library, model):
    pytest.importorskip(library)
    trainer = train("algorithms=[new_head/frozen]", "epoch_iter.num_steps=1", model=model)
    assert {len(each) for each in trainer.model.parameters() if each.requires_grad} == {3}
    assert predict_run("run", "photos/red/00.png")["prediction"][0] in ("blue", "green", "red")
