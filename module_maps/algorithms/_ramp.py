"""How far a gradual change has come."""

from trainer import BaseTrainer, Length, Progress


def ramp(trainer: BaseTrainer, start: Length, end: Length) -> float:
    """0 until `start`, 1 from `end` on, and a straight line between."""
    progress = Progress(trainer.step, trainer)
    first, last = progress.in_steps(start), progress.in_steps(end)
    return min(1.0, max(0, trainer.step - first) / max(1, last - first))
