"""How long a large table takes to reach its first step, from the start of the command."""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

NUMBERS, CATEGORIES = 16, 4

FIRST_STEP = """
class FirstStep:
    def on_step(self, trainer):
        print("stepped", flush=True)
"""
BY_HAND = """
import pandas, torch
frame = pandas.read_csv("table.csv")
target = torch.tensor(frame.pop("y").to_numpy())
numbers = frame.select_dtypes("number")
frame[numbers.columns] = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
inputs = torch.tensor(pandas.get_dummies(frame).to_numpy("float32"))
model = torch.nn.Linear(inputs.shape[1], 2)
optimizer = torch.optim.AdamW(model.parameters())
torch.nn.functional.cross_entropy(model(inputs[:128]), target[:128]).backward()
optimizer.step()
print("stepped", flush=True)
"""


def write_table(file, rows):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(NUMBERS, rows)).round(5)
    words = pyarrow.array([f"kind {number}" for number in range(12)])
    columns = {
        **{f"x{i}": pyarrow.array(each, mask=each > 2.5) for i, each in enumerate(numbers)},
        **{f"c{i}": words.take(random.integers(12, size=rows)) for i in range(CATEGORIES)},
        "y": (numbers[0] * numbers[1] > 0).astype(int),
    }
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pyarrow.table(columns), file, options)


def seconds_to_first_step(command, folder):
    began = time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, text=True, **streams) as process:
        printed = []
        for line in process.stdout:
            if line.strip() == "stepped":
                seconds = time.perf_counter() - began
                process.kill()
                return seconds
            printed.append(line)
    raise RuntimeError(f"no step was taken:\n{''.join(printed)}")


def large_table(scratch, rows=1_000_000):
    write_table(scratch / "table.csv", rows)
    (scratch / "first_step.py").write_text(FIRST_STEP)
    modmap = [str(Path(sys.executable).with_name("modmap")), "run", "table", "output.folder=rows"]
    modmap += ["input.path=table.csv", "input.target=y", "callbacks=[first_step.py]"]
    ours, by_hand = [], []
    for _ in range(3):
        ours.append(seconds_to_first_step(modmap, scratch))
        by_hand.append(seconds_to_first_step([sys.executable, "-c", BY_HAND], scratch))
        shutil.rmtree(scratch / "rows")
    megabytes = (scratch / "table.csv").stat().st_size / 1e6
    return (
        f"{statistics.median(ours):.1f} s, against {statistics.median(by_hand):.1f} for pandas and "
        f"torch by hand ({NUMBERS + CATEGORIES + 1} columns, {megabytes:.0f} MB of CSV)"
    )


MEASUREMENTS = {"table": ("First step on a table of a million rows", large_table)}
