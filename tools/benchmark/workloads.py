"""The workloads, as a user's own plain PyTorch. Every contender trains these very objects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset


def mlp():
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def cnn():
    def stage(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*stage(1, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.qkv(self.norms[0](x)).chunk(3, dim=2)
        heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        chance = self.dropout * self.training
        attended = functional.scaled_dot_product_attention(*heads, None, chance, is_causal=True)
        x = x + dropped(self.out(attended.transpose(1, 2).flatten(2)), chance)
        return x + dropped(self.down(functional.gelu(self.up(self.norms[1](x)))), chance)


def dropped(x, chance):
    return functional.dropout(x, chance) if chance else x


class GPT(nn.Module):
    def __init__(self, vocabulary=65, context=64, layers=4, heads=4, width=128, dropout=0.0):
        super().__init__()
        self.dropout = dropout
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        return self.head(self.norm(self.blocks(dropped(x, self.dropout * self.training))))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride, is_bottleneck):
        super().__init__()
        middle = outputs // 4
        layers = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        if is_bottleneck:
            layers = [(inputs, middle, 1, 1), (middle, middle, 3, stride), (middle, outputs, 1, 1)]
        self.layers = nn.ModuleList(normed(*layer) for layer in layers)
        self.shortcut = normed(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

    def forward(self, x):
        y = x
        for layer in self.layers[:-1]:
            y = layer(y).relu()
        return (self.layers[-1](y) + self.shortcut(x)).relu()


def normed(inputs, outputs, size, stride):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def resnet(depths, is_bottleneck, classes):
    stem = (normed(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)) if is_bottleneck else [normed(3, 64, 3, 1)]
    layers, width = [*stem, nn.ReLU()], 64
    for stage, depth in enumerate(depths):
        for place in range(depth):
            wider = (256 if is_bottleneck else 64) << stage
            layers.append(Residual(width, wider, 2 if stage and not place else 1, is_bottleneck))
            width = wider
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(65, 64), nn.Linear(128, 65)
        self.layers = nn.LSTM(64, 128, 2, batch_first=True)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids))[0])


class UNet(nn.Module):
    """Gives each pixel one of ten classes."""

    def __init__(self):
        super().__init__()

        def stage(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.SiLU())

        self.first, self.down, self.up = stage(3, 16), stage(16, 32), stage(48, 16)
        self.head = nn.Conv2d(16, 10, 1)

    def forward(self, images):
        fine = self.first(images)
        coarse = functional.interpolate(self.down(functional.avg_pool2d(fine, 2)), scale_factor=2)
        return self.head(self.up(torch.cat([fine, coarse], 1))).movedim(1, -1)


def labelled(*shape, labels=()):
    def data(count):
        return TensorDataset(torch.rand(count, *shape), torch.randint(10, (count, *labels)))

    return data


def sequences(count, context=64):
    return TensorDataset(*torch.randint(65, (2, count, context)))


def loss(model, batch):
    inputs, targets = batch
    return functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


@dataclass(frozen=True)
class Workload:
    model: Callable
    data: Callable
    batch_size: int
    #: The steps that are timed, which take about two seconds on two cores or on a GPU.
    timed_steps: int
    devices: tuple[str, ...] = ("cpu", "cuda")
    #: Whether the speed plan was developed without it, so that it is left out of the means.
    is_held_out: bool = False
    warm_up_steps: int = 20

    @property
    def steps(self):
        return self.warm_up_steps + self.timed_steps

    def dataset(self):
        """One epoch is longer than the timed steps, so no contender pays for an epoch's end."""
        return self.data(self.batch_size * (self.steps + 1))


_GPU = ("cuda",)
WORKLOADS = {
    "mlp": Workload(mlp, labelled(784), 64, 1000, warm_up_steps=100),
    "cnn": Workload(cnn, labelled(1, 28, 28), 128, 50),
    "gpt": Workload(GPT, sequences, 12, 50),
    "resnet18": Workload(
        partial(resnet, (2, 2, 2, 2), False, 10), labelled(3, 32, 32), 128, 300, _GPU
    ),
    "resnet50": Workload(
        partial(resnet, (3, 4, 6, 3), True, 1000), labelled(3, 224, 224), 32, 100, _GPU
    ),
    "gpt-384": Workload(
        partial(GPT, 65, 256, 6, 6, 384), partial(sequences, context=256), 64, 300, _GPU
    ),
    "gpt2": Workload(
        partial(GPT, 50304, 1024, 12, 12, 768), partial(sequences, context=1024), 16, 50, _GPU
    ),
    "lstm": Workload(Recurrent, sequences, 16, 80, is_held_out=True),
    "unet": Workload(UNet, labelled(3, 32, 32, labels=(32, 32)), 16, 80, is_held_out=True),
}
