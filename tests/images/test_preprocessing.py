"""Scored photos are prepared as the backbone's own library prepares them."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests.images.kit import (
    UNNORMALISED,
    distinct,
    fed,
    photo,
    refusal,
    save,
    scored_as,
    train,
    write_photos,
)
from trainer import export_run

#: Wide, tall, small, and with odd margins, where the libraries round differently.
SIZES = (500, 375), (301, 450), (40, 31), (259, 256), (256, 257)


@pytest.fixture
def files():
    return [save(photo(seed, size), f"{seed}.jpg") for seed, size in enumerate(SIZES)]


def by_transformers(name, files):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return processor([Image.open(file) for file in files], return_tensors="pt")["pixel_values"]


def tiny_resnet(processor=None):
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    for each in filter(None, (model, processor)):
        each.save_pretrained("backbone")
    return {"name": "hf", "model_name": "backbone"}


def assert_same(given, expected):
    torch.testing.assert_close(given, expected, rtol=0, atol=2e-4)  # A grey level is 4e-3 or more.


def test_resnet_50_gets_what_its_processor_gives(files):
    name = "microsoft/resnet-50"
    # Only the processor matters here, so the weights are left out.
    model = {"name": "hf", "model_name": name}
    given = scored_as(files, f"override={__file__}", model=model)
    assert_same(given, by_transformers(name, files))


def init_model(self):
    return torch.nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"size": {"height": 32, "width": 24}}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}),
        ("EfficientNet", {"size": {"height": 32, "width": 32}}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_other_processors_are_followed_and_exported(kind, options, files):
    model = tiny_resnet(getattr(transformers, f"{kind}ImageProcessorPil")(**options))
    given = scored_as(files, model=model)
    assert_same(given, by_transformers("backbone", files))
    assert_same(given, by_transformers(export_run("run"), files))


def test_options_override_the_backbone_and_reach_the_export(files):
    model = tiny_resnet(transformers.ConvNextImageProcessorPil(size={"shortest_edge": 224}))
    options = "input.size=28", "input.interpolation=lanczos", *UNNORMALISED
    given = scored_as(files[:1], *options, model=model)
    expected = Image.open(files[0]).resize((42, 32), Image.LANCZOS).crop((7, 2, 35, 30))
    assert (given[0].permute(1, 2, 0).round().numpy() == np.asarray(expected)).all()
    assert_same(given, by_transformers(export_run("run"), files[:1]))
    assert "can't be cropped" in refusal("input.resize=20", model=model, run="refused")


@pytest.mark.parametrize(
    ("model", "size", "side"),
    [("resnet", (40, 32), 32), ("resnet", (400, 300), 224), ("convnet", (400, 300), 64)],
)
def test_without_a_backbone_the_size_suits_the_model_and_the_photos(model, size, side):
    for seed in range(4):
        save(photo(seed, size), f"photos/{seed % 2}/{seed}.jpg")
    assert train(model=model).data_spec["input_shape"] == [3, side, side]


def test_training_sees_each_crop_and_mirror_whatever_the_batches():
    for name in ("a", "b"):
        for number in range(40):
            save(photo(0, (5, 5)), f"photos/{name}/{number}.png")
    options = "input.test_fraction=0", "input.size=4", "input.resize=5", "input.flip=true"
    images = fed(*options, *UNNORMALISED)[0][0]
    whole = torch.tensor(np.asarray(photo(0, (5, 5)))).permute(2, 0, 1).float()
    crops = [whole[:, top : top + 4, left : left + 4] for top in (0, 1) for left in (0, 1)]
    assert distinct(images.round()) == distinct([*crops, *(crop.flip(2) for crop in crops)])
    split = fed(*options, *UNNORMALISED, "epoch_iter.batch_per_device=3", run="split")[0][0]
    assert torch.equal(split, images)


@pytest.mark.parametrize("name", ["resnet10t", "vit_tiny_patch16_224"])
def test_a_timm_model_gets_its_own_transforms(name, files):
    timm = pytest.importorskip("timm")
    config = timm.data.resolve_model_data_config(timm.create_model(name))
    transform = timm.data.create_transform(**config)
    given = scored_as(files, model={"name": "timm:create_model", "model_name": name})
    assert_same(given, torch.stack([transform(Image.open(file)) for file in files]))


@pytest.mark.parametrize(
    "model",
    [
        "torchvision.models:mobilenet_v3_small",
        {"name": "torchvision.models:get_model", "args": {"name": "mobilenet_v3_small"}},
    ],
)
def test_a_torchvision_model_gets_its_weights_transforms(model, files):
    transform = pytest.importorskip("torchvision").models.MobileNet_V3_Small_Weights.DEFAULT
    expected = torch.stack([transform.transforms()(Image.open(file)) for file in files])
    assert_same(scored_as(files, model=model), expected)


def test_torchvisions_named_weights_choose_the_transforms():
    pytest.importorskip("torchvision")
    write_photos()
    for weights, resize in (("IMAGENET1K_V1", 256), ("DEFAULT", 232)):
        model = {"name": "torchvision.models:resnet50", "weights": weights}
        spec = fed(f"override={__file__}", model=model, run=weights)[2]
        assert spec["preprocessing"]["resize"] == resize
