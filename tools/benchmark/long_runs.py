"""Whether what a run holds, and its time a step, stay flat from its start to its end."""

import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from processes import whole_process

HERE = Path(__file__).parent
STEPS_BETWEEN_EVALUATIONS = 200
HEADINGS = ("Run", "Memory, MiB", "Open files", "Processes", "Threads", "ms a step")


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        return torch.randn(8) + index % 3, index % 3


class Endless(torch.utils.data.IterableDataset):
    def __init__(self, length=None):
        self.length = length

    def __iter__(self):
        return itertools.islice(map(Noisy().__getitem__, itertools.count()), self.length)


def _own(name, **options):
    data = json.dumps({"name": f"{__file__}:{name}", **options})
    return [f"input={data}", "model={name: torch.nn:Linear, in_features: 8, out_features: 3}"]


#: The model is tiny, so that a cost which grows has nothing to hide behind.
RUNS = {
    "modules": [
        "algorithms=[ema,label_smoothing]",
        "callbacks=[grad_norm,speed_monitor,tensorboard,{name: early_stopping, patience: 100000}]",
        "output.meters=[accuracy,auroc,f1]",
    ],
    "workers": [*_own("Noisy"), "input.num_workers=1", "input.val=0.02"],
    "stream": [*_own("Endless", splits={"train": {}, "val": {"length": 40}}), "input.val=true"],
    "ranks": ["distributed.num_cpus=2"],
}


def _opts(steps):
    return {
        "input": {
            "input_name_py": {"name": "synthetic", "shape": [8], "train_size": 1000},
            "val": 0.05,
        },
        "model": {
            "model_name_py": {"name": "mlp", "hidden": [16]},
            "forward_pass_py": "classification",
            "optimizer_py": "adamw",
            "parameter_update_py": {"name": "standard", "schedule": "cosine", "clip_norm": 1.0},
        },
        "epoch_iter": {
            "num_steps": steps,
            "global_batch_size": 8,
            "num_train_iteration_per_test": STEPS_BETWEEN_EVALUATIONS,
        },
        "distributed": {"num_gpus": 0},
        "output": {"best": {}, "checkpoint_every_steps": STEPS_BETWEEN_EVALUATIONS},
    }


def measure(name, steps):
    """A row: each reading's median over the run's second tenth, and over its last."""
    gauge, overrides = f"{HERE}/gauge.py:Gauge", RUNS[name]
    overrides = [each.replace("callbacks=[", f"callbacks=[{gauge},") for each in overrides]
    command = [sys.executable, "-m", "trainer", "run", "long.json", f"callbacks={gauge}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.json").write_text(json.dumps(_opts(steps)))
        with mock.patch.dict(os.environ, GAUGE_BELOW=str(os.getpid())):
            whole_process([*command, *overrides], cwd=folder)
        lines = Path(folder, "gauge.jsonl").read_text().splitlines()
    readings = list(map(json.loads, lines))[: steps // STEPS_BETWEEN_EVALUATIONS]
    for before, reading in itertools.pairwise(readings):
        reading["ms"] = 1000 * (reading["arrived"] - before["left"]) / STEPS_BETWEEN_EVALUATIONS
    tenth = len(readings) // 10
    parts = readings[tenth : 2 * tenth], readings[-tenth:]
    cells = [
        " → ".join(f"{statistics.median(each[key] for each in part):.{digits}f}" for part in parts)
        for key, digits in {
            "megabytes": 1,
            "files": 0,
            "processes": 0,
            "threads": 0,
            "ms": 2,
        }.items()
    ]
    return name, *cells
