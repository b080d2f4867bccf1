"""A small experiment with every source of randomness. Each test works on a copy of this file."""

import json
import os
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Noisy(torch.utils.data.Dataset):
    def __init__(self, split, size):
        self.split = split
        self.rows = torch.linspace(-1, 1, size * 4).reshape(size, 4)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        note(f"loaded-{self.split}", index)
        disturb(f"{self.split} sample", index)
        noise = torch.randn(4) + np.random.rand() + random.random()
        return self.rows[index] + 0.1 * noise, self.rows[index].sum(0, keepdim=True), index


def get_input_dataset(self, split, *, size: int = 20):
    return Noisy(split, size if split == "train" else 8)


def init_model(self, *, width: int = 8):
    layers = nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 1)
    return nn.Sequential(*layers)


def gen_forward_pass_builder_fun(self, model, is_train):
    def forward(batch):
        if is_train:
            note("trained", *batch[2].tolist())
        return (model(batch[0]) - batch[1]).square().mean()

    return forward


class Disturbance:
    def on_step(self, trainer):
        disturb("step", trainer.step)


def note(name, *numbers):
    with open(f"{name}.txt", "a") as file:
        file.write("".join(f"{number}\n" for number in numbers))


def disturb(place, number):
    """Run, once, the statement that the test has left for this place."""
    file = Path("disturbance.json")
    if file.exists() and (wanted := json.loads(file.read_text()))[:2] == [place, number]:
        file.unlink()
        exec(wanted[2], {"os": os})
