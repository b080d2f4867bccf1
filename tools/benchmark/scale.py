"""What ranks and checkpoints cost."""

import os
import shutil
import statistics
import time
from pathlib import Path
from unittest import mock

from workloads import WORKLOADS

from trainer import get_trainer

HERE = Path(__file__).parent


def run(folder, probe, model="cnn", overrides=()):
    is_text = model != "cnn"
    opts = {
        "input": {"input_name_py": f"{HERE}/probes.py:{'sequences' if is_text else 'images'}"},
        "model": {
            "model_name_py": f"{HERE}/workloads.py:{model}",
            "forward_pass_py": "language_model" if is_text else "classification",
            "optimizer_py": "adamw",
            "additional_override_py": f"{HERE}/probes.py:{probe}",
        },
        "epoch_iter": {"num_steps": 2, "global_batch_size": 4 if is_text else 128},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": str(folder / probe), "meters": []},
    }
    try:
        return get_trainer(opts, overrides).run()
    finally:
        shutil.rmtree(folder / probe, ignore_errors=True)


def scaling(folder):
    # max_restarts makes the single rank a process of its own too, with one thread.
    common = [f"epoch_iter.num_steps={WORKLOADS['cnn'].steps}", "distributed.max_restarts=1"]
    times = {1: [], 2: []}
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for ranks in (1, 2) * 3:
            result = run(folder, "StepTime", overrides=[*common, f"distributed.num_cpus={ranks}"])
            times[ranks].append(result["milliseconds"])
    one, two = map(statistics.median, times.values())
    return f"{one / (2 * two):.0%} ({one:.1f} ms a step on one rank, {two:.1f} on two)"


def reductions(folder):
    overrides = ["distributed.num_cpus=2", "epoch_iter.batch_per_device=16"]
    result = run(folder, "Reductions", overrides=overrides)
    return f"{result['reductions']} in a step of {result['micro_batches']} micro-batches"


def sharded_state(folder):
    def size(strategy):
        overrides = ["distributed.num_cpus=4", f"distributed.strategy={strategy}"]
        return run(folder, "StateSize", "GPT", overrides)["bytes"] / 2**20

    ddp, fsdp = size("ddp"), size("fsdp")
    return f"{fsdp / ddp:.0%} ({fsdp:.1f} MiB against {ddp:.1f})"


def checkpoint_stall(folder):
    gpt2 = "model={vocabulary: 50257, context: 1024, layers: 12, heads: 12, width: 768}"
    often = ["epoch_iter.num_steps=4", "output.checkpoint_every_steps=1"]
    result = run(folder, "Stall", "GPT", [gpt2, *often])
    stalls, plains = zip(*result["seconds"], strict=True)
    plain, first, later = statistics.median(plains), stalls[0], statistics.median(stalls[1:])
    return (
        f"{later / plain:.0%}, and {first / plain:.0%} the first time ({later:.2f} s and "
        f"{first:.2f} against {plain:.2f}; {result['parameters'] / 1e6:.0f}M parameters)"
    )


class FirstStep:
    time = None

    def on_step(self, trainer):
        self.time = self.time or time.perf_counter()


def long_run(folder, steps):
    data = {"name": "synthetic", "shape": [4], "train_size": 100_000, "test_size": 0}
    return {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": {"name": "mlp", "hidden": []},
            "forward_pass_py": "classification",
            "optimizer_py": "adamw",
        },
        "epoch_iter": {"num_steps": steps, "global_batch_size": 3},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": str(folder)},
    }


def resuming(folder):
    """Really trains for a million steps, which takes minutes unless `folder` has them already."""
    times = {10: [], 1_000_000: []}
    for steps in times:
        get_trainer(long_run(folder / f"at-{steps}", steps)).run()
    for steps in [*times] * 7:
        copy = shutil.copytree(folder / f"at-{steps}", folder / "copy")
        first, began = FirstStep(), time.perf_counter()
        get_trainer(long_run(copy, steps + 1)).run(watchers=[first])
        times[steps].append(1000 * (first.time - began))
        shutil.rmtree(copy)
    early, late = map(statistics.median, times.values())
    return (
        f"{late / early:.2f} times as long ({late:.0f} ms to the first step, against {early:.0f})"
    )


MEASUREMENTS = {
    "scaling": ("Scaling of the CNN over two one-thread ranks", scaling),
    "reductions": ("Gradient reductions", reductions),
    "state": ("Training state of a rank of four, fsdp against ddp", sharded_state),
    "stall": ("Stall of a checkpoint, against torch.save", checkpoint_stall),
    "resume": ("Resuming at step 1,000,000, against step 10", resuming),
}
