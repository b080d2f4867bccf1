"""A sweep against its trials run one by one, and how long the commands take beside their work.

From Python, a time is that of a second call in a process that has imported everything.
"""

import csv
import itertools
import json
import os
import random
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

from processes import whole_process

from trainer import RunStopped, evaluate_run, get_trainer, predict_run, sweep

MODMAP = Path(sys.executable).with_name("modmap")
GRID = {"optimizer": ["sgd", "adamw"], "optimizer.lr": [0.001, 0.01]}
SEEDS = 3
#: The small case. The large one has ten times the rows, layers, keys or trials.
ROWS, COLUMNS, LAYERS, TRIALS = 2_000, 10, 2, 12


def modmap(*arguments):
    return whole_process([MODMAP, *arguments]).seconds


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def opts_file(folder, data, forward, layers=LAYERS):
    opts = {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": {"name": "mlp", "hidden": [64] * layers},
            "forward_pass_py": forward,
            "optimizer_py": "adamw",
        },
        "epoch_iter": {"num_steps": 100, "global_batch_size": 64},
        "distributed": {"num_gpus": 0},
        "output": {"folder": str(folder / "run")},
    }
    folder.mkdir(exist_ok=True)
    (folder / "opts.json").write_text(json.dumps(opts))
    return folder / "opts.json"


def synthetic_opts(folder, size=1):
    data = {"name": "synthetic", "shape": [COLUMNS], "train_size": ROWS * size}
    return opts_file(folder, data, "classification", LAYERS * size)


def table_run(folder, size):
    """A finished run on a table, and a file of other rows."""
    numbers = random.Random(0)
    folder.mkdir()
    for name in ("train.csv", "other.csv"):
        with (folder / name).open("w", newline="") as file:
            rows = ([numbers.gauss() for _ in range(COLUMNS)] for _ in range(ROWS * size))
            labelled = ([*row, "yes" if sum(row) > 0 else "no"] for row in rows)
            csv.writer(file).writerows([[*(f"x{i}" for i in range(COLUMNS)), "y"], *labelled])
    data = {"name": "table", "path": "train.csv", "target": "y"}
    get_trainer(opts_file(folder, data, "tabular"), ["output=summary"]).run()
    return folder / "run", folder / "other.csv"


def twelve_trials(scratch):
    opts = synthetic_opts(scratch)
    grid = [f"--grid={key}={','.join(map(str, values))}" for key, values in GRID.items()]
    together = modmap("sweep", opts, *grid, f"--seeds={SEEDS}")
    trials = json.loads((scratch / "run/sweep.json").read_text())["trials"]
    apart = equal = 0
    for name, trial in trials.items():
        overrides = [f"{key}={value}" for key, value in trial["values"].items()]
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(trial["threads"])):
            apart += modmap("run", opts, *overrides, f"output.folder={scratch / 'alone' / name}")
        swept, alone = (scratch / way / name / "model.safetensors" for way in ("run", "alone"))
        equal += swept.read_bytes() == alone.read_bytes()
    return (
        f"{together / apart:.2f} of the time ({together:.1f} s against {apart:.1f}); "
        f"the weights are equal in {equal} of {len(trials)}"
    )


def at_two_sizes(measure):
    """`measure` gives the seconds from Python and from the command line."""

    def measurement(scratch):
        small, large = (measure(scratch / str(size), size) for size in (1, 10))
        return (
            f"Python {small[0]:.3f} s, ten times larger {large[0]:.3f}; "
            f"command line {small[1]:.1f} s and {large[1]:.1f}"
        )

    return measurement


def second_call(function):
    function()
    return seconds(function)


def assembly(folder, size):
    opts = synthetic_opts(folder, size)
    content = json.loads(opts.read_text())
    content["user"] = {f"key{i}": i for i in range(COLUMNS * size)}
    content["output"]["meters"] = [{"name": "accuracy", "top_k": k + 1} for k in range(size)]
    opts.write_text(json.dumps(content))
    return second_call(lambda: get_trainer(opts)), modmap("explain", opts)


def evaluation(folder, size):
    run, other = table_run(folder, size)
    override = f"input.path={other}"
    return second_call(lambda: evaluate_run(run, [override])), modmap("eval", run, override)


def prediction(folder, size):
    run, other = table_run(folder, size)
    return second_call(lambda: predict_run(run, str(other))), modmap("predict", run, other)


def resuming(folder, size):
    """One more step of a finished run, and its conclusion."""
    opts = synthetic_opts(folder, size)
    get_trainer(opts).run()
    lengths = (f"epoch_iter.num_steps={steps}" for steps in itertools.count(101))
    from_python = second_call(lambda: get_trainer(opts, [next(lengths)]).run())
    return from_python, modmap("run", opts, next(lengths))


_STOPPING = """\
import os, pathlib, signal, time

def fun_per_epoch_b4RunNet(self, epoch):
    with pathlib.Path(__file__).with_name("began").open("a") as file:
        print(time.time(), file=file)
    os.kill(int(os.environ["SWEEP_PID"]), signal.SIGTERM)
"""


def sweep_start_up(folder, size):
    """Until the first trial is about to take its first step, which stops the sweep."""
    opts, began = synthetic_opts(folder), folder / "began"
    (folder / "stopping.py").write_text(_STOPPING)
    overrides = [f"override={folder / 'stopping.py'}", "epoch_iter.num_steps=100000"]
    overrides += ["runtime.speed=off"]

    def until_first_step(start):
        started = time.time()
        start()
        first = min(map(float, began.read_text().split()))
        began.unlink()
        shutil.rmtree(folder / "run")
        return first - started

    def from_python():
        with mock.patch.dict(os.environ, SWEEP_PID=str(os.getpid())), suppress(RunStopped):
            sweep(opts, seeds=TRIALS * size, overrides=overrides)

    def from_command_line():
        command = [MODMAP, "sweep", opts, *overrides, f"--seeds={TRIALS * size}"]
        as_sweep = """sh -c 'SWEEP_PID=$$ exec "$@"' sh "$@"; test $? = 75"""
        whole_process(["sh", "-c", as_sweep, "sh", *command])

    get_trainer(opts)
    return until_first_step(from_python), until_first_step(from_command_line)


MEASUREMENTS = {
    "sweep": ("A sweep of twelve short trials, against twelve `modmap run`", twelve_trials),
    "assembly": ("Assembly (`modmap explain`) of 1 meter and 10 own keys", at_two_sizes(assembly)),
    "evaluation": (f"Evaluation on {ROWS:,} other rows", at_two_sizes(evaluation)),
    "prediction": (f"Prediction for {ROWS:,} rows", at_two_sizes(prediction)),
    "resuming": (
        f"Resuming for one step and a report: {ROWS:,} samples, {LAYERS} layers",
        at_two_sizes(resuming),
    ),
    "start": (f"A sweep of {TRIALS} trials, to its first step", at_two_sizes(sweep_start_up)),
}
