"""The workloads, as a user's own plain PyTorch. Every contender trains these very objects."""

import time
from collections.abc import Callable
from dataclasses import dataclass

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
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.qkv(self.norms[0](x)).chunk(3, dim=2)
        heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norms[1](x))))


class GPT(nn.Module):
    def __init__(self, vocabulary=65, context=64, layers=4, heads=4, width=128):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        return self.head(self.norm(self.blocks(x)))


def labelled(*shape):
    return lambda count: TensorDataset(torch.rand(count, *shape), torch.randint(10, (count,)))


def sequences(count):
    return TensorDataset(*torch.randint(65, (2, count, 64)))


@dataclass(frozen=True)
class Workload:
    model: Callable
    data: Callable
    batch_size: int
    timed_steps: int
    warm_up_steps: int = 15

    @property
    def steps(self):
        return self.warm_up_steps + self.timed_steps + 1

    def dataset(self):
        """One epoch is longer than the run, so no contender pays for an epoch's end."""
        return self.data(self.batch_size * (self.steps + 1))


WORKLOADS = {
    "mlp": Workload(mlp, labelled(784), 64, 1000, 100),
    "cnn": Workload(cnn, labelled(1, 28, 28), 128, 50),
    "gpt": Workload(GPT, sequences, 12, 60),
}


class TimedLoss:
    """The loss, and the clock: a step lasts from one call to the next, whoever is calling."""

    def __init__(self, workload):
        self._workload, self._times = workload, []

    def __call__(self, model, batch):
        self._times.append(time.perf_counter())
        inputs, targets = batch
        return functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())

    def milliseconds(self):
        first, count = self._workload.warm_up_steps, self._workload.timed_steps
        return 1000 * (self._times[first + count] - self._times[first]) / count
