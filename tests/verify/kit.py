"""A sound experiment in one file of the user's, into which a test plants a fault by an edit."""

import textwrap
from pathlib import Path

from trainer import verify_opts
from trainer.studies.verify import CHECKS

STAGES = """
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

CALLS = 0


class Sentences(torch.utils.data.Dataset):
    def __init__(self, split):
        self.first, self.size = {"train": (0, 200), "val": (500, 30), "test": (1000, 60)}[split]

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        own = torch.Generator().manual_seed(self.first + index)
        ids = torch.randint(1, 20, (5 + index % 6,), generator=own)
        return ids[:-1], ids[1:]


def get_input_dataset(self, split):
    return Sentences(split)


def gen_input_builder_fun(self, dataset, is_train):
    def collate(samples):
        ids, targets = zip(*samples)
        pad = nn.utils.rnn.pad_sequence
        return pad(ids, True), pad(targets, True, -100)

    return collate


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.places = nn.Embedding(20, 16), nn.Embedding(10, 16)
        self.hidden, self.head = nn.Linear(16, 48), nn.Linear(48, 20)
        self.drop = nn.Dropout(0.2)

    def forward(self, ids):
        x = self.embedding(ids) + self.places(torch.arange(ids.shape[1]))
        x = self.drop(self.hidden(x).relu())
        return self.head(x)


def init_model(self):
    return Net()


def gen_forward_pass_builder_fun(self, model, is_train):
    def forward(batch):
        ids, targets = batch
        loss = F.cross_entropy(model(ids).flatten(0, 1), targets.flatten())
        return {"loss": loss, "weight": (targets != -100).sum()}

    return forward


def gen_param_update_builder_fun(self, model, optimizer):
    count = 0

    def update(step):
        optimizer.param_groups[0]["lr"] = 0.03 * min(1, (step + 1) / 6)
        optimizer.step()

    return update
"""
OPTS = {
    "input": {"input_name_py": "stages.py"},
    "model": {
        "model_name_py": "stages.py",
        "forward_pass_py": "stages.py",
        "optimizer_py": "adam",
        "parameter_update_py": "stages.py",
    },
    "epoch_iter": {"num_epochs": 50, "global_batch_size": 64},
}
#: Two ranks take seconds to start.
IN_ONE_PROCESS = [name for name in CHECKS if name != "ranks"]
#: And tracing does too.
QUICK = [name for name in IN_ONE_PROCESS if name != "speed"]


def write_stages(*edits, more=""):
    text = STAGES
    for old, new in edits:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    Path("stages.py").write_text(text + textwrap.dedent(more))


def verified(*edits, more="", overrides=(), only=QUICK):
    write_stages(*edits, more=more)
    return verify_opts(OPTS, overrides, only=only)


def statuses(result):
    """Those that aren't "passed"."""
    return {name: each.status for name, each in result.findings.items() if each.status != "passed"}
