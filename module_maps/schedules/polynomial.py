"""The share of the run that is left, to the `power`, ending at `final` times the full rate."""

from pydantic import NonNegativeFloat, PositiveFloat

from trainer import Progress


def polynomial(
    progress: Progress, *, power: PositiveFloat = 2.0, final: NonNegativeFloat = 0.0
) -> float:
    return final + (1 - final) * (1 - progress.fraction) ** power
