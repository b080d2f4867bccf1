"""Kills runs with SIGKILL at random moments, resumes them, and compares with undisturbed runs."""

import logging
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click
import torch._dynamo  # noqa: F401  Optimizers import it, and a forked run shouldn't wait for that.

from trainer import get_trainer

OPTS: dict[str, Any] = {
    "input": {
        "input_name_py": {"name": "synthetic", "shape": [1024], "train_size": 100, "test_size": 16},
        "val": 0.2,
    },
    "model": {
        "model_name_py": {"name": "mlp", "hidden": [32], "dropout": 0.2},
        "forward_pass_py": "classification",
        "optimizer_py": {"name": "adamw", "lr": 0.003},
        "parameter_update_py": {"name": "standard", "schedule": "cosine", "clip_norm": 1.0},
    },
    "epoch_iter": {"num_epochs": 4, "global_batch_size": 12, "batch_per_device": 8},
    "output": {
        "gen_output_py": "summary",
        "best": {"metric": "val_loss"},
        "log_every_steps": 2,
        "checkpoint_every_steps": 3,
    },
}
#: The runs take turns among these.
VARIANTS = {
    "small": [],
    "loader workers, one checkpoint kept": ["input.num_workers=2", "output.keep_checkpoints=1"],
    "written in the background": ["model.hidden=[1536]", "epoch_iter.num_epochs=2"],
}
OUTCOME = ("model.safetensors", "metrics.jsonl", "result.json")


@click.command(help=__doc__)
@click.option("--runs", default=100, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, show_default=True, help="Draws the moments of the kills.")
def main(runs: int, seed: int) -> None:
    logging.getLogger("modmap").setLevel(logging.ERROR)
    scratch, moments = Path(tempfile.mkdtemp(prefix="modmap-soak-")), random.Random(seed)
    get_trainer(OPTS)  # Imports the stages, once for all the runs.
    references = {}
    for number, variant in enumerate(VARIANTS):
        folder, began = scratch / f"undisturbed-{number}", time.monotonic()
        if train(folder, variant) != 0:
            raise click.ClickException(f"the undisturbed run in {folder} failed")
        references[variant] = time.monotonic() - began, outcome(folder)

    kills, identical = Counter[str](), 0
    for number in range(runs):
        variant, folder = list(VARIANTS)[number % len(VARIANTS)], scratch / f"run-{number}"
        seconds, expected = references[variant]
        # A kill that comes too late doesn't count.
        while (status := train(folder, variant, moments.uniform(0, seconds))) == 0:
            shutil.rmtree(folder)
        kills[moment := describe_moment(folder)] += 1
        if (
            status == -signal.SIGKILL
            and train(folder, variant) == 0
            and outcome(folder) == expected
        ):
            identical += 1
            shutil.rmtree(folder)
        else:
            click.echo(f"Differs: {folder} ({variant}; killed {moment})")

    click.echo(f"{identical} of {runs} killed runs ended bit-identical. The kills fell:")
    for moment, count in kills.most_common():
        click.echo(f"{count:5} {moment}")
    if identical < runs:
        raise SystemExit(1)
    shutil.rmtree(scratch)


def train(folder: Path, variant: str, kill_after: float | None = None) -> int | None:
    """The exit status of a forked run."""

    def work() -> None:
        os.setpgid(0, 0)
        get_trainer(OPTS, [*VARIANTS[variant], f"output.folder={folder}"]).run()

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    assert process.pid is not None
    os.setpgid(process.pid, process.pid)  # Here too, since the kill may come before `work` does.
    if kill_after is not None:
        time.sleep(kill_after)
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return process.exitcode


def describe_moment(folder: Path) -> str:
    """From what the killed run left."""
    if any(folder.glob("checkpoints/.step-*")):
        return "inside a checkpoint write"
    if (folder / ".partial").exists():
        return "inside the write of another file"
    if (folder / "result.json").exists():
        return "after the result was written"
    if any(folder.glob("checkpoints/step-*")):
        return "between writes, after a checkpoint"
    return "before the first checkpoint"


def outcome(folder: Path) -> list[bytes]:
    return [(folder / name).read_bytes() for name in OUTCOME]


if __name__ == "__main__":
    main()
