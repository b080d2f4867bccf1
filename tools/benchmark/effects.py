"""What each image algorithm does to accuracy and time on Fashion-MNIST."""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from overhead import PRESETS

from trainer import get_trainer, registry

OTHERS = ("seq_length_warmup", "new_head")
SEEDS = (0, 1, 2)
#: The smallest built-in that every image algorithm can act on.
MODEL = {"name": "resnet", "blocks": [1, 1], "width": 32, "stem": "imagenet"}
OPTS = {
    "input": {"input_name_py": "idx_images/fashion_mnist"},
    "model": {
        "model_name_py": MODEL,
        "forward_pass_py": "classification",
        "optimizer_py": {"name": "adamw/no_decay", "lr": 3e-3, "weight_decay": 0.05},
        "parameter_update_py": {"name": "standard", "schedule": "cosine", "warmup": 0.05},
    },
    "epoch_iter": {"global_batch_size": 128},
}


class Timer:
    def on_start(self, trainer):
        self._began = time.perf_counter()

    def on_end(self, trainer, result):
        self.seconds = time.perf_counter() - self._began


def train(data, epochs, algorithm, seed):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"algorithms=[{algorithm}]", f"seed={seed}", "output=summary"]
        overrides += [f"epoch_iter.num_epochs={epochs}", "distributed.num_gpus=0"]
        overrides += [f"output.folder={folder}", *([f"input.folder={data}"] if data else [])]
        result = get_trainer(OPTS, overrides).run(watchers=[timer := Timer()])
    return 100 * result["metrics"]["test_accuracy"], timer.seconds


def effects(data, epochs, processes):
    """Each algorithm has its default options."""
    names = [name for name in registry.list_algorithms() if name not in OTHERS]
    names = ["", *(PRESETS.get(name, name) for name in names)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        runs = {n: [pool.submit(train, data, epochs, n, seed) for seed in SEEDS] for n in names}
        plain = None
        for name, futures in runs.items():
            accuracies, seconds = zip(*(future.result() for future in futures), strict=True)
            accuracy, taken = statistics.mean(accuracies), statistics.mean(seconds)
            plain = plain or (accuracy, taken)
            yield (
                f"`{name}`" if name else "none",
                f"{accuracy:.2f} ± {statistics.stdev(accuracies):.2f}",
                f"{accuracy - plain[0]:+.2f}",
                f"{taken:.0f}",
                f"{taken / plain[1]:.2f}",
            )
