"""Draws the log: a chart for each quantity, with a line for each split."""

import base64
import io
import re
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MOST_POINTS = 500
_COLOURS = {"train": "#3b6fb6", "val": "#2e9468", "test": "#d1622b"}


def draw_curves(rows: list[dict[str, Any]]) -> dict[str, str]:
    """Each chart as a data URL, by its quantity."""
    charts: dict[str, dict[str, list[tuple[int, float]]]] = {"loss": {}}
    for row in rows:
        for name, value in row.items():
            if name not in ("step", "epoch") and type(value) in (int, float):
                match = re.fullmatch(r"(train|val|test)_(.+)", name)
                split, quantity = match.groups() if match else ("train", name)
                charts.setdefault(quantity, {}).setdefault(split, []).append((row["step"], value))
    with matplotlib.rc_context({"svg.fonttype": "none", "font.size": 9}):
        return {quantity: _draw(lines) for quantity, lines in charts.items() if lines}


def _draw(lines: dict[str, list[tuple[int, float]]]) -> str:
    figure = Figure(figsize=(4.6, 2.8))
    axes = figure.add_axes((0.15, 0.16, 0.82, 0.8), xlabel="step")
    for split, points in lines.items():
        stretches = np.array_split(np.array(points, dtype=float), min(len(points), _MOST_POINTS))
        steps, values = np.array([stretch.mean(0) for stretch in stretches]).T
        marker = "o" if len(steps) <= 30 else None
        axes.plot(steps, values, label=split, color=_COLOURS[split], marker=marker, ms=3, lw=1.2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
