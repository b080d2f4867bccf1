"""The full rate throughout."""

from trainer import Progress


def constant(progress: Progress) -> float:
    return 1.0
