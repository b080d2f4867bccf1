"""Up from `initial` times the full rate over `rise`, then down to `final` times it (Smith 2018).

Both halves are cosines. Momentum is left alone; torch's OneCycleLR cycles that too.
"""

import math

from pydantic import NonNegativeFloat

from trainer import Length, Progress


def one_cycle(
    progress: Progress,
    *,
    rise: Length = 0.3,
    initial: NonNegativeFloat = 0.04,
    final: NonNegativeFloat = 4e-6,
) -> float:
    last = progress.total_steps - 1
    peak = (progress.in_steps(rise) if isinstance(rise, int) else rise * (last + 1)) - 1
    if progress.step < peak:
        return _between(initial, 1.0, progress.step / peak)
    return _between(1.0, final, min(1.0, (progress.step - peak) / (last - peak or 1)))


def _between(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
