import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from module_maps.models.convnet import ConvNet
from module_maps.models.gpt import GPT
from tests.module_maps.experiments import (
    TINY_GPT,
    assemble,
    given,
    refusal,
    train,
    write_idx_folder,
)
from tests.support import modmap
from trainer import DataError

IMAGENET = {"input_shape": [3, 224, 224], "num_classes": 1000}
MNIST = {"input_shape": [1, 28, 28], "num_classes": 10}
TOKENS = {"name": "synthetic", "task": "tokens", "shape": [6], "train_size": 16}


def build(model, data_spec, device="cpu"):
    trainer = assemble(model=model)
    trainer.data_spec = data_spec
    with torch.device(device):
        return trainer.init_model()


def randomised(model):
    """So that zeroed and unit weights hide nothing."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize(
    ("model", "data_spec", "count"),
    [
        # As torchvision publishes them.
        ("resnet/18", IMAGENET, 11_689_512),
        ("resnet/34", IMAGENET, 21_797_672),
        ("resnet/50", IMAGENET, 25_557_032),
        ("resnet/101", IMAGENET, 44_549_160),
        ("resnet/152", IMAGENET, 60_192_808),
        # With a 3x3 stem in place of the 7x7, and ten classes.
        (
            "resnet/18",
            {"input_shape": [3, 32, 32], "num_classes": 10},
            11_689_512 - (49 - 9) * 3 * 64 - 990 * 513,
        ),
        # GPT-2 small.
        (
            {"name": "gpt", "layers": 12, "heads": 12, "width": 768, "bias": True},
            {"vocab_size": 50257, "context": 1024},
            124_439_808,
        ),
        ("mlp", MNIST, 785 * 256 + 257 * 128 + 129 * 10),
        ("convnet", MNIST, 9 * 32 + 2 * 32 + 9 * 32 * 64 + 2 * 64 + (64 * 7 * 7 + 1) * 10),
    ],
)
def test_parameter_counts(model, data_spec, count):
    assert sum(p.numel() for p in build(model, data_spec, "meta").parameters()) == count


@pytest.mark.parametrize("bottleneck", [False, True])
def test_resnet_computes_the_papers_network_from_torchvisions_names(bottleneck):
    options = {"blocks": [1, 2], "width": 4, "bottleneck": bottleneck}
    spec = {"input_shape": [3, 65, 65], "num_classes": 5}
    model = randomised(build({"name": "resnet", **options}, spec))
    weights, images = model.state_dict(), torch.randn(2, 3, 65, 65)

    def layer(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        scale, shift = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
        return functional.batch_norm(x, None, None, scale, shift, training=True)

    x = functional.max_pool2d(layer(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block, stride in (("layer1.0", 1), ("layer2.0", 2), ("layer2.1", 1)):
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 if bottleneck else stride).relu()
        y = layer(y, f"{block}.conv2", f"{block}.bn2", stride if bottleneck else 1)
        if bottleneck:
            y = layer(y.relu(), f"{block}.conv3", f"{block}.bn3")
        if x.shape != y.shape:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    expected = functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("is_zeroed", [True, False])
def test_zero_residuals_start_each_block_as_the_identity(is_zeroed):
    options = {"blocks": [2], "width": 4, "zero_residuals": is_zeroed}
    x = torch.rand(2, 4, 5, 5)
    assert torch.equal(build({"name": "resnet", **options}, MNIST).layer1(x), x) == is_zeroed


def test_convnet_equals_the_usual_order_of_layers():
    spec = {"input_shape": [2, 7, 9], "num_classes": 3}
    model = randomised(build({"name": "convnet", "channels": [4]}, spec))
    usual = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(4 * 3 * 4, 3)),
    )
    usual.load_state_dict(dict(zip(usual.state_dict(), model.state_dict().values(), strict=True)))
    images = torch.randn(5, 2, 7, 9)
    torch.testing.assert_close(model(images), usual(images))


def test_gpt_equals_torchs_causal_pre_norm_transformer():
    options = {**TINY_GPT, "layers": 2, "bias": True, "dropout": 0.5}
    model = randomised(build(options, {"vocab_size": 7, "context": 6})).eval()
    ids = torch.randint(7, (3, 5))
    x = model.tokens.weight[ids] + model.positions.weight[:5]
    for block in model.blocks:
        layer = nn.TransformerEncoderLayer(8, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)
        layer.norm1, layer.norm2 = block.attention_norm, block.mlp_norm
        layer.linear1, layer.linear2 = block.mlp_in, block.mlp_out
        attention = layer.self_attn
        attention.in_proj_weight, attention.in_proj_bias = block.attention_in.parameters()
        attention.out_proj = block.attention_out
        x = layer(x, nn.Transformer.generate_square_subsequent_mask(5))
    torch.testing.assert_close(model(ids), model.norm(x) @ model.tokens.weight.T)


def test_an_untrained_gpt_is_close_to_uniform():
    loss = train("optimizer.lr=0", input=TOKENS, model=TINY_GPT, forward="language_model").metrics
    assert loss["test_loss"] == pytest.approx(math.log(10), abs=0.1)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.vocab_size=4", "vocab_size is 4, but the data has 10 ids"),
        ("model.context=4", "at most its context of 4"),
        ("model.heads=3", "multiple of the heads"),
    ],
)
def test_gpt_refuses_sizes_that_cant_work(override, cause):
    assert cause in refusal(override, input=TOKENS, model=TINY_GPT, forward="language_model")


def test_gpt_refuses_images_even_with_its_sizes_given():
    sized = {**TINY_GPT, "vocab_size": 10, "context": 8}
    assert "gpt takes whole-number ids" in refusal(model=sized, forward="language_model")


def test_convnet_refuses_more_pooling_than_the_images_allow():
    assert "can't be halved 4 times" in refusal(model={"name": "convnet", "channels": [2] * 4})


def test_mlp_takes_its_sizes_from_a_users_data_in_double_precision():
    stages = given(None, torch.randn(4, 3, dtype=torch.float64), torch.tensor([0, 1, 2, 4]))
    model = train(**{**stages, "model": {"name": "mlp", "hidden": []}}).model
    assert model.head.weight.shape == (5, 3)


def test_a_narrow_resnet_trains_with_the_default_speed_plan():
    # In a process of its own: channels-last makes torch's narrow 1x1 convolutions crash.
    write_idx_folder(side=28)
    narrow = "model=resnet", "model.width=2", "epoch_iter.num_steps=10", "output=summary"
    done = modmap("run", "fashion_mnist", "input.folder=images", *narrow)
    assert done.returncode == 0, done.stderr


def test_resnet_says_why_a_last_batch_of_one_pixel_cant_be_trained():
    stages = {"model": {"name": "resnet", "blocks": [1] * 4, "width": 16}, "batch": 15}
    with pytest.raises(DataError, match="drop_last"):
        train(**stages)
    assert train("epoch_iter.drop_last=true", **stages).step == 2
    assert train("input.shape=[1,9,8]", "output.folder=larger", **stages).step == 2


def test_ngram_tables_and_rotary_positions_see_only_the_past():
    model = GPT(7, 12, layers=1, heads=2, width=8, rotary=True, ngrams=[2, 4], ngram_rows=97)
    torch.nn.init.normal_(model.ngrams.table.weight)
    ids = torch.tensor([[1, 2, 3, 4, 0, 5, 1, 2, 3, 4, 6, 6]])
    torch.testing.assert_close(model(ids)[:, :5], model(ids[:, :5]))
    looked_up = model.ngrams(ids)[0]
    assert not torch.equal(looked_up[2], looked_up[8])  # Only the second has a 5 before it.
    assert torch.equal(looked_up[3], looked_up[9])


def test_rotary_scores_depend_on_the_distance_alone():
    rotation = GPT(7, 6, layers=1, heads=1, width=4, rotary=True).blocks[0].rotation
    query, key = torch.tensor([[1.0, 0, 0, 0], [1.0, 0, 0, 0]])[:, None].expand(2, 6, 4)
    distances = torch.arange(6.0)[:, None] - torch.arange(6.0)
    torch.testing.assert_close(rotation(query) @ rotation(key).T, distances.cos())


def test_a_stem_and_the_pooled_stages_each_halve_the_image():
    model = ConvNet((1, 28, 30), 10, channels=[6, 8], stem=4, pooled=1)
    assert model.features(torch.zeros(2, 1, 28, 30)).shape == (2, 8, 7, 7)
    assert model(torch.zeros(2, 1, 28, 30)).shape == (2, 10)
