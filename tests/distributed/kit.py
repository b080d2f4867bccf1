"""Small experiments from plain functions, and the plain loop that they must agree with."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from trainer import MODULE_MAPS, RunStopped, get_trainer, registerModuleMap

under_both = pytest.mark.parametrize("strategy", ["ddp", "fsdp"])


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)


def bare_sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1.0)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3, weight_decay=0.1)


def squared_error(model, batch):
    return (model(batch["x"]) - batch["y"]).square().mean()


def rows(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, y = torch.randn(count, 4, generator=generator), torch.randn(count, 1, generator=generator)
    return [{"id": index, "x": x[index], "y": y[index]} for index in range(count)]


def mlp():
    return nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 5), nn.Tanh(), nn.Linear(5, 1))


class Weight(nn.Module):
    """One weight of 0. A vector of one is sharded under fsdp, and a scalar isn't."""

    def __init__(self, shape=(1,)):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(shape))


def train(
    model, loss, data, *overrides, test=None, optimizer=sgd, before_step=None, stop_at=None, **more
):
    """Run in this process, as one of whatever ranks it has.

    Gives this rank's `weights`, the `result`, and the sample `ids` that each step had here.
    `stop_at` sends SIGTERM to the last rank so that the run stops after that many steps.
    """
    ids = {}

    def gen_forward_pass_builder_fun(self, model, is_train):
        def forward(batch):
            if is_train and isinstance(batch, dict) and not self._gradients.is_filler:
                ids.setdefault(self.step, []).extend(batch["id"].tolist())
            return loss(model, batch, self) if more.get("takes_self") else loss(model, batch)

        return forward

    def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
        if before_step:
            before_step(self.model, self.step)
        if self.step + 1 == stop_at and self.rank == self.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    stages = {
        "data": {"get_input_dataset": lambda self, split: {"train": data, "test": test}.get(split)},
        "net": {
            "init_model": lambda self: seeded(model),
            "fun_per_iter_b4RunNet": fun_per_iter_b4RunNet,
        },
        "loss": {
            "gen_forward_pass_builder_fun": gen_forward_pass_builder_fun,
            "whole_batch": more.get("whole_batch", False),
        },
        "steps": {"gen_optimizer_fun": lambda self, model: optimizer(model)},
    }
    MODULE_MAPS.clear()
    registerModuleMap({name: SimpleNamespace(**stage) for name, stage in stages.items()})
    opts = {
        "input": {"input_name_py": "data", "num_workers": 0},
        "model": {"model_name_py": "net", "forward_pass_py": "loss", "optimizer_py": "steps"},
        "epoch_iter": {"global_batch_size": 4, "shuffle": False},
        "output": {"gen_output_py": "summary", "folder": "run", "log_every_steps": 1},
    }
    trainer = get_trainer(opts, overrides)
    try:
        result = trainer.run()
    except RunStopped:
        result = None
    assert (result is None) == (stop_at is not None)
    state = trainer.model.state_dict()
    weights = {k: v.full_tensor() if hasattr(v, "full_tensor") else v for k, v in state.items()}
    return SimpleNamespace(weights=weights, result=result, ids=ids)


def seeded(model):
    torch.manual_seed(0)
    return model()


def plain_loop(model, loss, batches, optimizer=sgd, before_step=None, clip=None):
    """The weights after one step on each list of samples."""
    model = seeded(model)
    optimizer = optimizer(model)
    for step, samples in enumerate(batches):
        if before_step:
            before_step(model, step)
        optimizer.zero_grad()
        outputs = loss(model, torch.utils.data.default_collate(samples))
        (outputs["loss"] if isinstance(outputs, dict) else outputs).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model.state_dict()


def in_batches(samples, size):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def joined_ids(*parts):
    """Each step's sample ids, from the ranks of each part of a run."""
    steps = {}
    for rank in (rank for ranks in parts for rank in ranks):
        for step, ids in rank.ids.items():
            steps.setdefault(step, []).extend(ids)
    return [steps[step] for step in sorted(steps)]


def saved_weights(folder="run"):
    return load_file(Path(folder, "model.safetensors"))


def logged(name, folder="run"):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [row[name] for row in map(json.loads, lines) if name in row]


def assert_close(weights, expected):
    torch.testing.assert_close(dict(weights), dict(expected), rtol=1e-5, atol=2e-6)


def assert_identical(weights, expected):
    torch.testing.assert_close(dict(weights), dict(expected), rtol=0, atol=0)


def assert_all_hold(ranks, expected):
    """Every rank and the saved file hold the same bits, and they are the expected weights."""
    assert_close(saved_weights(), expected)
    for rank in ranks:
        assert_identical(rank.weights, saved_weights())
