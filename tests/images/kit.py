"""Folders of made-up photos, and small runs on them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from trainer import ModmapError, get_trainer

COLOURS = {"blue": (30, 40, 220), "green": (30, 200, 60), "red": (220, 30, 40)}
#: With these, a batch holds the pixels themselves.
UNNORMALISED = "input.mean=[0,0,0]", f"input.std={[1 / 255] * 3}"


def photo(seed, size=(24, 16), colour=(128, 128, 128)):
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).astype(np.uint8))


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return Path(path)


def write_photos(folder="photos", counts=(10, 10, 10), seed=0):
    """Each class has its colour, and each photo its own noise and size."""
    for label, ((name, colour), count) in enumerate(zip(COLOURS.items(), counts, strict=False)):
        for number in range(count):
            size = (16 + 3 * (number % 4), 16 + 5 * (number % 3))
            save(photo([seed, label, number], size, colour), f"{folder}/{name}/{number:02}.png")


def gen_forward_pass_builder_fun(self, model, is_train):
    """A forward pass that keeps what it is fed."""

    def forward(batch):
        vars(self).setdefault("fed", {True: [], False: []})[is_train].append(batch)
        return sum(parameter.sum() for parameter in model.parameters()) * 0

    return forward


def assemble(*overrides, model=None, run="run"):
    opts = {
        "input": {"input_name_py": {"name": "image_folder", "folder": "photos"}},
        "model": {
            "model_name_py": model or {"name": "convnet", "channels": [4]},
            "forward_pass_py": "classification",
            "optimizer_py": {"name": "sgd", "lr": 0.01},
        },
        "epoch_iter": {"num_epochs": 1, "global_batch_size": 8},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": run},
    }
    return get_trainer(opts, overrides)


def train(*overrides, **options):
    trainer = assemble(*overrides, **options)
    trainer.run()
    return trainer


def fed(*overrides, **options):
    """The images and labels that training saw, those that were scored, and the data_spec."""
    trainer = train(f"forward={__file__}", "epoch_iter.shuffle=false", *overrides, **options)
    trained, scored = (
        [torch.cat(each) for each in zip(*trainer.fed[is_train], strict=True)]
        for is_train in (True, False)
    )
    return trained, scored, trainer.data_spec


def scored_as(files, *overrides, **options):
    """What the model is given for each of the files, when it is scored."""
    write_photos("photos/train", (1, 1))
    Path("photos/test/blue").mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(files):
        Path(f"photos/test/blue/{number:02}{file.suffix}").write_bytes(file.read_bytes())
    return fed(*overrides, **options)[1][0]


def refusal(*overrides, **options):
    with pytest.raises(ModmapError) as caught:
        train(*overrides, **options)
    return str(caught.value)


def distinct(images):
    return {image.numpy().tobytes() for image in images}
