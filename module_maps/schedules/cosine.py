"""Half a cosine, from the full rate after the warm-up to `final` times it at the end."""

import math

from pydantic import NonNegativeFloat

from trainer import Progress


def cosine(progress: Progress, *, final: NonNegativeFloat = 0.0) -> float:
    return final + (1 - final) * (1 + math.cos(math.pi * progress.fraction)) / 2
