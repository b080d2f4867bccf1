"""A tiny experiment whose weights depend on the seed, the dropout and the data."""

import json
from contextlib import contextmanager
from pathlib import Path

import torch

from trainer import get_trainer

OPTS = {
    "input": {"input_name_py": {"name": "synthetic", "shape": [8], "train_size": 64}},
    "model": {
        "model_name_py": {"name": "mlp", "hidden": [8], "dropout": 0.1},
        "forward_pass_py": "classification",
        "optimizer_py": {"name": "adamw", "lr": 0.05},
    },
    "epoch_iter": {"num_steps": 6, "global_batch_size": 16},
    "distributed": {"num_gpus": 0},
    "output": {"gen_output_py": "summary", "folder": "sweep"},
}


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def weights_alone(*overrides, threads=1):
    with torch_threads(threads):
        get_trainer(OPTS, [*overrides, "output.folder=alone"]).run(fresh=True)
    return weights("alone")


@contextmanager
def torch_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def recorded(folder="sweep"):
    return json.loads(Path(folder, "sweep.json").read_text())["trials"]


def starts(folder):
    return json.loads(Path(folder, "run.json").read_text())["starts"]


def files_in(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}
