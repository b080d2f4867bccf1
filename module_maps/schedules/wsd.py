"""Warm-up, stable, decay: the full rate, then down to `final` times it over the last `decay`."""

import math
from typing import Literal

from pydantic import NonNegativeFloat

from trainer import Length, Progress

_SHAPES = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "sqrt": lambda done: 1 - math.sqrt(done),
}


def wsd(
    progress: Progress,
    *,
    decay: Length = 0.2,
    shape: Literal["linear", "cosine", "sqrt"] = "linear",
    final: NonNegativeFloat = 0.0,
) -> float:
    length = max(1, progress.in_steps(decay))
    done = min(1.0, max(0, progress.step - (progress.total_steps - length)) / length)
    return final + (1 - final) * _SHAPES[shape](done)
