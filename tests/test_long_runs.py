"""A run holds no more late than early. `tools/bench long` does this at length, and with times."""

import gc
import itertools
import sys
import threading

import psutil
import pytest
import torch
from torch.multiprocessing.reductions import shared_cache

from tests.ranks import on_ranks
from trainer import get_trainer

EARLY, LATE, EVERY = 200, 600, 10


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return torch.randn(4) + index % 2, index % 2


class Endless(torch.utils.data.IterableDataset):
    def __init__(self, length=None):
        self.length = length

    def __iter__(self):
        return itertools.islice(map(Noisy().__getitem__, itertools.count()), self.length)


class Gauge:
    """Reads at the same point of an epoch, and between two checkpoints."""

    def __init__(self):
        self.readings = []

    def on_step(self, trainer):
        if trainer.step in (EARLY, LATE):
            trainer._saving.writer.wait()
            # Both fill up to a bound: with the names that C code looks up, and workers' batches.
            sys._clear_type_cache()
            shared_cache.free_dead_references()
            gc.collect()
            own = psutil.Process()
            held = own.num_fds(), len(own.children(recursive=True)), threading.active_count()
            self.readings.append((sys.getallocatedblocks(), held))


class Hoarder:
    def __init__(self):
        self.kept = []

    def on_evaluation(self, trainer, metrics):
        self.kept.append(dict(metrics))


def growth(overrides, watchers=()):
    """Python objects gained for each evaluation, if files, processes and threads are the same."""
    opts = {
        "input": {"input_name_py": f"{__file__}:Noisy", "val": 0.2},
        "model": {
            "model_name_py": {"name": "torch.nn:Linear", "in_features": 4, "out_features": 2},
            "forward_pass_py": "classification",
            "optimizer_py": "adamw",
            "parameter_update_py": {"name": "standard", "schedule": "cosine"},
        },
        "epoch_iter": {
            "num_steps": LATE + 1,
            "global_batch_size": 2,
            "num_train_iteration_per_test": EVERY,
        },
        "output": {"gen_output_py": "summary", "best": {}, "checkpoint_every_steps": 4 * EVERY},
    }
    gauge = Gauge()
    get_trainer(opts, overrides).run(watchers=[gauge, *watchers])
    (early_objects, early), (late_objects, late) = gauge.readings
    assert late == early
    return (late_objects - early_objects) / ((LATE - EARLY) / EVERY)


RUNS = {
    "modules": ["algorithms=ema", "callbacks=[grad_norm,speed_monitor]", "output.meters=auroc"],
    "workers": ["input.num_workers=1"],
    "stream": [
        f"input={__file__}:Endless",
        "input.splits={train: {}, val: {length: 8}}",
        "input.val=true",
    ],
}


@pytest.mark.parametrize("name", RUNS)
def test_objects_files_processes_and_threads_stay_flat(name):
    assert on_ranks(1, growth, RUNS[name])[0] < 1


def test_the_gauge_sees_a_callback_that_keeps_every_evaluation():
    assert on_ranks(1, growth, [], [Hoarder()])[0] > 1
