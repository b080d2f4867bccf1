"""Falls as the inverse square root of the step, to a half at three `timescale`s past the warm-up.

The timescale defaults to the warm-up's length, or else to 10,000 steps. It needs no run length.
"""

import math

from trainer import Length, Progress


def inverse_sqrt(progress: Progress, *, timescale: Length | None = None) -> float:
    scale = progress.in_steps(timescale) if timescale else progress.warmup_steps or 10_000
    return 1 / math.sqrt(1 + max(0, progress.step - progress.warmup_steps) / max(1, scale))
