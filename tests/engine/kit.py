"""Runs experiments whose stages are written in the test itself."""

import itertools
import signal

import pytest
import torch
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from trainer import MODULE_MAPS, RunStopped, get_trainer, read_metrics, registerModuleMap

_folders = (f"run-{number}" for number in itertools.count())


class Scalar(nn.Module):
    """One weight, w = 0."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(()))


class Drawn(Dataset):
    """Samples are `draw(index)`."""

    def __init__(self, size, draw):
        self.size, self.draw = size, draw

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.draw(index)


def column(*values):
    return TensorDataset(torch.tensor(values, dtype=torch.float32))


def ids(count):
    return TensorDataset(torch.arange(count))


def labelled(count, shape=(4,), classes=3, seed=0):
    random = torch.Generator().manual_seed(seed)
    inputs = torch.randn(count, *shape, generator=random)
    return TensorDataset(inputs, torch.randint(classes, (count,), generator=random))


def loss_is_w(self, model, batch):
    return model.w * 1


def recording(seen):
    """A forward pass with loss w, which notes the step and batch of each call in training."""

    def forward(self, model, batch):
        if model.training:
            seen.append((self.step, batch))
        return model.w * 1

    return forward


def assemble(
    data,
    forward=loss_is_w,
    *overrides,
    model=Scalar,
    optimizer=None,
    update=None,
    methods=None,
    named=None,
    folder=None,
    **epoch_iter,
):
    """A trainer: by default plain SGD at rate 1, logging every step, with no shuffling.

    `data` is the train split, or a dict of splits; a function in place of a split makes it.
    `forward` is a name or a function of (self, model, batch). `methods` are an override's
    functions, and `named` more entries for the module map.
    """
    splits = data if isinstance(data, dict) else {"train": data}

    def get_input_dataset(self, split):
        found = splits.get(split)
        return found() if callable(found) else found

    def gen_forward_pass_builder_fun(self, model, is_train):
        return lambda batch: forward(self, model, batch)

    entries = {
        "own_input": {"get_input_dataset": get_input_dataset},
        "own_model": {"init_model": lambda self: model()},
        "own_forward": {"gen_forward_pass_builder_fun": gen_forward_pass_builder_fun},
        "own_optimizer": {"gen_optimizer_fun": optimizer},
        "own_update": {"gen_param_update_builder_fun": update},
        "own_override": methods or {},
        **(named or {}),
    }
    opts = {
        "input": {"input_name_py": "own_input"},
        "model": {
            "model_name_py": "own_model" if callable(model) else model,
            "forward_pass_py": "own_forward" if callable(forward) else forward,
            "optimizer_py": "own_optimizer" if callable(optimizer) else optimizer or SGD,
            "parameter_update_py": "own_update" if callable(update) else update,
            "additional_override_py": "own_override" if methods else None,
        },
        "epoch_iter": {"shuffle": False, **epoch_iter},
        "distributed": {"num_gpus": 0},
        "output": {
            "gen_output_py": "summary",
            "folder": folder or next(_folders),
            "log_every_steps": 1,
        },
    }
    registered = list(MODULE_MAPS)
    registerModuleMap(entries)
    try:
        return get_trainer(opts, overrides)
    finally:
        MODULE_MAPS[:] = registered


SGD = {"name": "torch.optim:SGD", "lr": 1.0}


def sgd(lr, **options):
    return {**SGD, "lr": lr, **options}


def train(*arguments, **options):
    """`assemble`, then run. Gives the trainer."""
    trainer = assemble(*arguments, **options)
    trainer.run()
    return trainer


class _StopAt:
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer):
        if trainer.step == self.step:
            signal.raise_signal(signal.SIGUSR1)


def train_with_a_stop(step, *arguments, **options):
    """Stop a run by a signal after `step` steps, and finish it with a new trainer."""
    folder = next(_folders)
    with pytest.raises(RunStopped):
        assemble(*arguments, folder=folder, **options).run(watchers=[_StopAt(step)])
    return train(*arguments, folder=folder, **options)


def logged(trainer, key):
    """The values of `key` in the log, by step."""
    return {row["step"]: row[key] for row in read_metrics(trainer.folder) if key in row}


def assert_same_weights(model, expected, tolerance=1e-6):
    torch.testing.assert_close(
        model.state_dict(), expected.state_dict(), rtol=0, atol=tolerance, check_device=False
    )
