"""The benchmark's commands. Run them on an idle machine."""

import logging
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import contenders
import effects
import images
import language_models
import overhead
import scale
import tables
from workloads import WORKLOADS


@click.group(invoke_without_command=True)
@click.pass_context
def bench(context):
    """With no command: peers."""
    logging.getLogger("modmap").setLevel(logging.ERROR)
    if context.invoked_subcommand is None:
        context.invoke(peers)


@bench.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--repeats", default=3, show_default=True)
def peers(names, repeats):
    """Milliseconds a step at steady state, in fp32 on the CPU: median (least-most)."""
    print_row("Workload", *contenders.CONTENDERS, "Best peer / modmap", is_heading=True)
    for name in names or WORKLOADS:
        times = {contender: [] for contender in contenders.CONTENDERS}
        for contender in [*times] * repeats:  # Interleaved, so that a slow minute hits all alike.
            times[contender].append(time_in_new_process(contender, name))
        ours, *others = map(statistics.median, times.values())
        cells = (f"{statistics.median(t):.3g} ({min(t):.3g}-{max(t):.3g})" for t in times.values())
        print_row(name, *cells, f"{min(others) / ours:.2f}")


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


def time_in_new_process(contender, workload):
    command = [sys.executable, contenders.__file__, contender, workload]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{contender} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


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
