"""The benchmark's commands. Run them on an idle machine."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import click
import commands
import effects
import images
import language_models
import long_runs
import overhead
import peers
import quality
import scale
import tables
import torch
from workloads import WORKLOADS

from trainer.engine.precision import resolve_precision


@click.group(invoke_without_command=True)
@click.pass_context
def bench(context):
    """With no command: peers."""
    logging.getLogger("modmap").setLevel(logging.ERROR)
    if context.invoked_subcommand is None:
        context.invoke(peers_)


def beside_peers(command):
    names = click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
    device = click.option(
        "--device", type=click.Choice(["cpu", "cuda"]), help="Default: a GPU, if any."
    )
    precision = click.option(
        "--precision", type=click.Choice(["mixed", "fp32", "bf16"]), default="mixed"
    )
    return names(device(precision(click.option("--repeats", default=3)(command))))


@bench.command("peers")
@beside_peers
def peers_(**options):
    """Milliseconds a step at steady state: median (least-most)."""
    print_comparison(peers.steady_state, **options)


@bench.command()
@beside_peers
def short(**options):
    """Seconds for a run of a few seconds, as a whole process with cold caches."""
    print_comparison(peers.short_runs, **options)


def print_comparison(measure, names, device, precision, repeats):
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    precision = resolve_precision(precision, torch.device(device))
    names = names or [name for name, each in WORKLOADS.items() if device in each.devices]
    print(f"On {device}, in {precision}:\n")
    print_rows(measure(names, device, precision, repeats))


def print_rows(rows):
    for position, row in enumerate(rows):
        print_row(*row, is_heading=position == 0)


@bench.command("scale")
@click.argument("names", nargs=-1, type=click.Choice(list(scale.MEASUREMENTS)))
@click.option("--folder", type=Path, help="Keep the million-step run here, for the next time.")
def scale_(names, folder):
    """What ranks and checkpoints cost."""
    print_measurements(scale.MEASUREMENTS, names, folder)


_OWN_DATA = {**tables.MEASUREMENTS, **images.MEASUREMENTS, **language_models.MEASUREMENTS}


@bench.command("data")
@click.argument("names", nargs=-1, type=click.Choice(list(_OWN_DATA)))
def data_(names):
    """Tables, photos, chats and token shards."""
    print_measurements(_OWN_DATA, names)


@bench.command("quality")
@click.argument("names", nargs=-1, type=click.Choice(list(quality.MEASUREMENTS)))
@click.option("--text", type=Path, help="Tiny Shakespeare. By default it is downloaded.")
@click.option(
    "--images", type=Path, help="A folder with Fashion-MNIST. By default it is downloaded."
)
def quality_(names, **data):
    """The recipes' time to a published quality, over five seeds."""
    usual = ["shakespeare_gpu"] if torch.cuda.is_available() else ["shakespeare", "fashion_mnist"]
    bound = {k: (title, partial(m, **data)) for k, (title, m) in quality.MEASUREMENTS.items()}
    print_measurements(bound, names or usual)


@bench.command("commands")
@click.argument("names", nargs=-1, type=click.Choice(list(commands.MEASUREMENTS)))
def commands_(names):
    """A sweep against its trials run one by one, and how long each command takes."""
    print_measurements(commands.MEASUREMENTS, names)


@bench.command("long")
@click.argument("names", nargs=-1, type=click.Choice(list(long_runs.RUNS)))
@click.option("--steps", type=click.IntRange(2000), default=200_000, show_default=True)
def long_(names, steps):
    """What a long run holds, and its time a step, early and late."""
    print_row(*long_runs.HEADINGS, is_heading=True)
    for name in names or long_runs.RUNS:
        print_row(*long_runs.measure(name, steps))


@bench.command("overhead")
@click.argument("names", nargs=-1, type=click.Choice(list(overhead.MEASUREMENTS)))
def overhead_(names):
    """What callbacks and meters add to a step, and algorithms beyond their arithmetic."""
    print_row("Module", "Model", "Step, ms", "Overhead", is_heading=True)
    for name in names or overhead.MEASUREMENTS:
        for row in overhead.MEASUREMENTS[name]():
            print_row(*row)


@bench.command("effects")
@click.option("--data", type=Path, help="A folder with Fashion-MNIST. By default it is downloaded.")
@click.option("--epochs", default=3, show_default=True)
@click.option("--processes", default=2, show_default=True, help="One-thread runs side by side.")
def effects_(data, epochs, processes):
    """Each image algorithm's accuracy and time on Fashion-MNIST, over three seeds."""
    print_row("Algorithm", "Test accuracy, %", "Change", "Seconds", "Time / none", is_heading=True)
    for row in effects.effects(data, epochs, processes):
        print_row(*row)


def print_measurements(measurements, names, folder=None):
    print_row("Measurement", "Result", is_heading=True)
    for name in names or measurements:
        title, measure = measurements[name]
        with tempfile.TemporaryDirectory() as scratch:
            print_row(title, measure((folder or Path(scratch)).absolute()))


def print_row(*cells, is_heading=False):
    print("| " + " | ".join(cells) + " |", flush=True)
    if is_heading:
        print("|---" * len(cells) + "|")


if __name__ == "__main__":
    bench()
