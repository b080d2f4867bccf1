"""Each shipped recipe trains a few steps, on local data."""

import math
from pathlib import Path

import pytest
import transformers

from tests.images.kit import write_photos
from tests.language_models.kit import save_model, uneven_chats, write_lines
from tests.module_maps.experiments import VERSE, logged, write_idx_folder
from tests.support import ROOT
from tests.tables.kit import houses, save
from tests.verify.kit import QUICK
from trainer import get_trainer, verify_opts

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
    "shakespeare_gpu": (*LOCAL_TEXT, "input.context=16", "model.layers=1", "model.width=24"),
    "imagenet_resnet50": (
        *("input.shape=[3,65,65]", "input.train_size=8", "input.test_size=4"),
        *("model.width=16", "epoch_iter.batch_per_device=2"),
    ),
}
#: For a verification, which trains many times.
SMALLER_MODEL = {
    "quickstart": ("input.python_docs=false", "input.path=verse.txt", "input.test_fraction=0.1"),
    "finetune_images": ("model.model_name=resnet",),
    "shakespeare": ("model.width=32",),
    "shakespeare_baseline": ("model.width=32",),
    "imagenet_resnet50": ("model.blocks=[1,1]", "input.shape=[3,33,33]"),
}


def run(recipe, *overrides):
    trainer = get_trainer(recipe, ["output.folder=run", "output.log_every_steps=1", *overrides])
    return trainer, trainer.run()


def test_every_shipped_recipe_is_tried():
    assert {file.stem for file in (ROOT / "recipes").glob("*.yaml")} == set(SMALL)


@pytest.fixture
def local_data():
    write_idx_folder(side=28)
    save(houses())
    write_photos(counts=(5, 5))
    Path("verse.txt").write_text(VERSE)
    write_lines(uneven_chats(10))
    save_model("chat_model")


@pytest.mark.parametrize("recipe", SMALL)
def test_a_recipe_trains_and_reports(recipe, local_data):
    _, result = run(recipe, *SHORT, *SMALL[recipe])
    assert result["step"] == 3 and math.isfinite(result["metrics"]["test_loss"])
    assert Path("run", result["report"]).is_file()


@pytest.mark.parametrize("recipe", SMALL)
def test_a_recipe_passes_verification(recipe, local_data):
    overrides = [*SMALL[recipe], *SMALLER_MODEL.get(recipe, ())]
    if recipe == "finetune_images":
        shape = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        transformers.ResNetForImageClassification(shape).save_pretrained("resnet")
        transformers.ConvNextImageProcessor(size={"shortest_edge": 64}).save_pretrained("resnet")
    verify_opts(recipe, overrides, only=QUICK, batch_size=4).assert_passed()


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
    assert trainer.steps_per_epoch == math.ceil(60_000 / 256)
    assert result["metrics"]["test_accuracy"] > 0.6
