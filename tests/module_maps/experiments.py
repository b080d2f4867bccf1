"""Tiny experiments, and the files that the built-in inputs read."""

import copy
import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from tests.conformance import SignalAt
from trainer import ModmapError, RunStopped, get_trainer, read_metrics, registerModuleMap

SYNTHETIC = {"name": "synthetic", "shape": [1, 8, 8], "train_size": 16, "test_size": 8}
TINY_GPT = {"name": "gpt", "layers": 1, "heads": 2, "width": 8}
VERSE = "the cat sat on the mat,\nand a rat ran at the cat.\n" * 8


def assemble(
    *overrides,
    input=SYNTHETIC,
    model="mlp",
    forward="classification",
    optimizer="sgd",
    update=None,
    output="summary",
    steps=2,
    batch=8,
):
    stages = {"model_name_py": model, "forward_pass_py": forward, "optimizer_py": optimizer}
    opts = {
        "input": {"input_name_py": input},
        "model": {**stages, "parameter_update_py": update},
        "epoch_iter": {"num_steps": steps, "global_batch_size": batch},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": output, "folder": "run", "log_every_steps": 1},
    }
    return get_trainer(opts, overrides)


def train(*overrides, **stages):
    trainer = assemble(*overrides, **stages)
    trainer.run()
    return trainer


def refusal(*overrides, **stages):
    """The message of a run that must fail briefly, and leave no folder."""
    with pytest.raises(ModmapError) as caught:
        train(*overrides, **stages)
    assert not Path("run").exists()
    assert len(str(caught.value)) < 600
    return str(caught.value)


def logged(name, folder="run"):
    return [row[name] for row in read_metrics(folder) if name in row]


def given(model, inputs, targets):
    """Stages for a copy of `model`, with the same samples to train and to test on."""

    def given_data():
        return TensorDataset(inputs, targets)

    def given_model():
        return copy.deepcopy(model)

    registerModuleMap({"given_data": given_data, "given_model": given_model})
    data = {"name": "given_data", "splits": {"train": {}, "test": {}}}
    return {"input": data, "model": "given_model", "batch": len(inputs)}


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-6, rtol=1e-5)


def idx_bytes(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx_folder(folder="images", train=16, test=8, side=8, zipped=False):
    """Random images, labelled 0, 1, 2, 0, ... Gives the arrays by file name."""
    random, arrays = np.random.default_rng(0), {}
    Path(folder).mkdir(exist_ok=True)
    for split, count in (("train", train), ("t10k", test)):
        arrays[f"{split}-images-idx3-ubyte"] = random.integers(1, 256, (count, side, side))
        arrays[f"{split}-labels-idx1-ubyte"] = np.arange(count) % 3
    for name, array in arrays.items():
        content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
        Path(folder, name + ".gz" * zipped).write_bytes(content)
    return arrays


def stop_at(step, *overrides, **stages):
    """Start the run, and have a signal stop it after `step`."""
    with pytest.raises(RunStopped):
        assemble(*overrides, **stages).run(watchers=[SignalAt(step)])
