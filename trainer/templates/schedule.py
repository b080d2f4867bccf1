"""A rate that falls in a straight line."""

from trainer import Progress


def share(progress: Progress, *, final: float = 0.0) -> float:
    """The share of the full rate. `progress.fraction` goes from 0 to 1 after the warm-up."""
    return 1 - (1 - final) * progress.fraction
