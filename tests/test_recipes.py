"""Each shipped recipe trains a few steps, on local data."""

import math
from pathlib import Path

import pytest

from tests.images.kit import write_photos
from tests.language_models.kit import save_model, uneven_chats, write_lines
from tests.module_maps.experiments import VERSE, logged, write_idx_folder
from tests.support import ROOT
from tests.tables.kit import houses, save
from trainer import get_trainer

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SHORT = "epoch_iter.num_steps=3", "epoch_iter.global_batch_size=4"
#: Keeps a recipe that takes a text small, and away from its download.
LOCAL_TEXT = "input.path=verse.txt", "output.length=5"
SMALL = {
    "table": ("input.path=data.csv", "input.target=price"),
    "quickstart": ("input.test_fraction=0.001", "output.length=5"),
    "fashion_mnist": ("input.folder=images",),
    "dcgan": ("input.folder=images",),
    "finetune_images": ("input.folder=photos", "input.size=64", "input.cache=decoded"),
    "sft": ("input.path=chats.jsonl", "input.test_fraction=0.2", "model.model_name=chat_model"),
    "shakespeare": LOCAL_TEXT,
    "shakespeare_baseline": LOCAL_TEXT,
    "imagenet_resnet50": (
        *("input.shape=[3,65,65]", "input.train_size=8", "input.test_size=4"),
        *("model.width=16", "epoch_iter.batch_per_device=2"),
    ),
}


def run(recipe, *overrides):
    trainer = get_trainer(recipe, ["output.folder=run", "output.log_every_steps=1", *overrides])
    return trainer, trainer.run()


def test_every_shipped_recipe_is_tried():
    assert {file.stem for file in (ROOT / "recipes").glob("*.yaml")} == set(SMALL)


@pytest.mark.parametrize("recipe", SMALL)
def test_a_recipe_trains_and_reports(recipe):
    write_idx_folder(side=28)
    save(houses())
    write_photos(counts=(5, 5))
    Path("verse.txt").write_text(VERSE)
    write_lines(uneven_chats(10))
    save_model("chat_model")
    _, result = run(recipe, *SHORT, *SMALL[recipe])
    assert result["step"] == 3 and math.isfinite(result["metrics"]["test_loss"])
    assert Path("run", result["report"]).is_file()


def test_the_imagenet_recipe_warms_up_from_a_tenth_to_3_2_and_drops_at_epoch_30():
    # One step an epoch, on a model and samples that cost next to nothing.
    small = "input.shape=[1]", "input.num_classes=6", "input.train_size=8192", "input.test_size=4"
    cheap = "model=mlp", "model.hidden=[]", "epoch_iter.batch_per_device=8192", "output=summary"
    _, result = run("imagenet_resnet50", *small, *cheap, "epoch_iter.num_steps=31")
    warm_up = [0.1, 0.72, 1.34, 1.96, 2.58]
    assert logged("lr") == pytest.approx([*warm_up, *[3.2] * 25, 0.32])
    assert "test_accuracy_top5" in result["metrics"]


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_learns_from_the_real_files():
    brief = "epoch_iter.num_steps=40", "model.channels=[4]", "output=summary"
    trainer, result = run("fashion_mnist", f"input.folder={FASHION_MNIST}", *brief)
    assert trainer.data_spec == {"input_shape": [1, 28, 28], "num_classes": 10}
    assert trainer.steps_per_epoch == math.ceil(60_000 / 128)
    assert result["metrics"]["test_accuracy"] > 0.6
