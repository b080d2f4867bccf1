"""A straight line, from the full rate after the warm-up to `final` times it at the end."""

from pydantic import NonNegativeFloat

from module_maps.schedules.polynomial import polynomial
from trainer import Progress


def linear(progress: Progress, *, final: NonNegativeFloat = 0.0) -> float:
    return polynomial(progress, power=1.0, final=final)
